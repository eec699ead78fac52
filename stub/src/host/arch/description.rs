//! The target description, which tells a client what registers there are. These types mirror its XML.

use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename = "target")]
pub struct Target {
    #[serde(rename = "@version")]
    version: &'static str,
    architecture: &'static str,
    osabi: &'static str,
    #[serde(rename = "feature")]
    features: Vec<Feature>,
}

impl Target {
    pub fn new(architecture: &'static str, features: Vec<Feature>) -> Self {
        Self { version: "1.0", architecture, osabi: "GNU/Linux", features }
    }

    pub fn to_xml(&self) -> anyhow::Result<String> {
        Ok(format!("<?xml version=\"1.0\"?>{}", crate::xml::document(self)?))
    }
}

#[derive(Debug, Serialize)]
pub struct Feature {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "$value")]
    pub types: Vec<Type>,
    #[serde(rename = "reg")]
    pub registers: Vec<Register>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Vector {
        #[serde(rename = "@id")]
        id: String,
        #[serde(rename = "@type")]
        element: &'static str,
        #[serde(rename = "@count")]
        count: usize,
    },
    Union {
        #[serde(rename = "@id")]
        id: &'static str,
        #[serde(rename = "field")]
        members: Vec<Member>,
    },
    Flags {
        #[serde(rename = "@id")]
        id: &'static str,
        #[serde(rename = "@size")]
        size: usize,
        #[serde(rename = "field")]
        flags: Vec<Flag>,
    },
}

impl Type {
    /// A word of flags. `names` has a name for each bit from the lowest, or `-` where there is none.
    pub fn flags(id: &'static str, names: &'static str) -> Self {
        let named = names.split(' ').enumerate().filter(|(_, name)| *name != "-");
        Self::Flags {
            id,
            size: 4,
            flags: named.map(|(bit, name)| Flag { name, first_bit: bit, last_bit: bit }).collect(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Member {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@type")]
    pub kind: String,
}

#[derive(Debug, Serialize)]
pub struct Flag {
    #[serde(rename = "@name")]
    pub name: &'static str,
    #[serde(rename = "@start")]
    pub first_bit: usize,
    #[serde(rename = "@end")]
    pub last_bit: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Register {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@bitsize")]
    pub bits: usize,
    #[serde(rename = "@type")]
    pub kind: &'static str,
    #[serde(rename = "@group", skip_serializing_if = "Option::is_none")]
    pub group: Option<&'static str>,
    /// With `no`, gdb leaves the register alone when it calls a function.
    #[serde(rename = "@save-restore", skip_serializing_if = "Option::is_none")]
    pub save_restore: Option<&'static str>,
    /// The numbers, separated by commas, of the registers that lldb must read again after writing this one.
    #[serde(rename = "@invalidate_regnums", skip_serializing_if = "Option::is_none")]
    pub invalidates: Option<String>,
}
