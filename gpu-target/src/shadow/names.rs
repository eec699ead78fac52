//! C++ names. nvcc leaves those inside a namespace mangled, and wraps static functions in a made-up one.

use cpp_demangle::{DemangleOptions, Symbol};

const INTERNAL: &str = "_INTERNAL_";

/// The name as the source has it, with no parameters.
pub(crate) fn demangle(name: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = without_internal_prefix(name);
    // The demangler would also take a plain `f` for `float`.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name.as_bytes()).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle(&options).ok()).unwrap_or(name)
}

/// The enclosing scopes, outermost first, and the name within them.
pub(super) fn split(name: &str) -> (Vec<String>, String) {
    let (name, mut scopes) = (demangle(name), Vec::new());
    let (mut depth, mut start) = (0, 0);
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' | b'(' | b'{' => depth += 1,
            b'>' | b')' | b'}' => depth -= 1,
            b':' if depth == 0 && at >= start && name[at..].starts_with("::") => {
                scopes.push(name[start..at].to_owned());
                start = at + 2;
            }
            _ => {}
        }
    }
    scopes.retain(|scope| scope != "(anonymous namespace)");
    (scopes, name[start..].to_owned())
}

/// Takes `_INTERNAL_<hash>_<file>::` out of a mangled name.
pub(super) fn without_internal_prefix(name: &str) -> String {
    let stripped = || {
        let nested = name.strip_prefix("_ZN")?;
        let (length, rest) = nested.split_at(nested.find(INTERNAL)?);
        // Substitutions such as `S0_` count the components before them, so one has to stay in its place.
        Some(format!("_ZN12_GLOBAL__N_1{}", rest.get(length.parse().ok()?..)?))
    };
    stripped().unwrap_or_else(|| name.into())
}

pub(super) fn is_internal(name: &str) -> bool {
    name.contains(INTERNAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_are_split_outside_brackets_only() {
        assert_eq!(split("_ZN7physics6limits7ceilingE"), (vec!["physics".into(), "limits".into()], "ceiling".into()));
        assert_eq!(split("_ZN1a3BoxINS_4ItemEEE"), (vec!["a".into()], "Box<a::Item>".into()));
        assert_eq!(split("_ZN16_INTERNAL_1_k_cu6helperEf"), (vec![], "helper".into()));
        assert_eq!(split("f"), (vec![], "f".into()));
    }
}
