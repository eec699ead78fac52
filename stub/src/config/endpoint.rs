//! Where the stub listens.

use std::path::PathBuf;
use std::str::FromStr;

/// The COMM of the command line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Stdio,
    Unix(PathBuf),
    /// An empty host is loopback. `ipv6` is set when only one family is wanted.
    Tcp {
        host: String,
        port: u16,
        ipv6: Option<bool>,
    },
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ipv6, address) = match text.split_once(':') {
            _ if ["-", "stdio"].contains(&text) => return Ok(Self::Stdio),
            Some(("unix", path)) if !path.is_empty() => return Ok(Self::Unix(path.into())),
            Some((scheme @ ("tcp" | "tcp4" | "tcp6"), rest)) if rest.contains(':') => {
                ((scheme != "tcp").then_some(scheme == "tcp6"), rest)
            }
            _ => (None, text),
        };
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)))
            .ok_or("expected :PORT, HOST:PORT, unix:PATH or -, with a port from 0 to 65535")?;
        Ok(Self::Tcp { host: host.trim_start_matches('[').trim_end_matches(']').into(), port, ipv6 })
    }
}
