//! C++ names. nvcc leaves those inside a namespace mangled, and wraps static functions in a made-up one.

use cpp_demangle::{DemangleOptions, Symbol};

const INTERNAL: &str = "_INTERNAL_";
const ANONYMOUS: &str = "(anonymous namespace)::";

/// The name as the source has it, with no parameters.
pub fn demangle(name: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = without_internal_prefix(name);
    // The demangler would also take a plain `f` for `float`.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name.as_bytes()).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle(&options).ok()).unwrap_or(name)
}

/// Removes the parameters from a mangled name. One in a class or namespace stays mangled, because gdb 16 drops the
/// scopes of any other spelling.
pub fn without_parameters(name: &str) -> String {
    let plain = demangle(name);
    let nested = name.strip_prefix("_ZN").map(|rest| rest.trim_start_matches(['V', 'K', 'R', 'O'])).unwrap_or_default();
    let mut candidates = nested.match_indices('E').map(|(end, _)| format!("_ZN{}", &nested[..=end]));
    candidates.find(|candidate| demangle(candidate) == plain).unwrap_or(plain)
}

/// Demangles a name for display. The parameters are left out, and so are deep template arguments until it fits on a
/// line.
pub fn shorten(name: &str) -> String {
    const ROOM: usize = 72;
    let full = tidy(&demangle(name));
    let to_depth = |limit: i32| {
        let mut depth = 0;
        let kept = full.chars().flat_map(|character| {
            let outer = depth;
            depth += i32::from("<({".contains(character)) - i32::from(">)}".contains(character));
            let text = [character, '.', '.', '.'];
            let count = if outer.min(depth) > limit {
                0
            } else if outer == limit && depth > limit {
                4
            } else {
                1
            };
            text.into_iter().take(count)
        });
        kept.collect::<String>()
    };
    [i32::MAX, 2, 1].into_iter().map(to_depth).find(|short| short.len() <= ROOM).unwrap_or_else(|| to_depth(0))
}

fn tidy(demangled: &str) -> String {
    with_suffixes(without_tags(&demangled.replace(ANONYMOUS, "")))
}

/// Spells `(unsigned long)2` as `2ul`. gdb does so to a name that the user types, before it compares it with symbols.
fn with_suffixes(name: String) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];
    SUFFIXES.into_iter().fold(name, |name, (cast, suffix)| {
        let mut parts = name.split(cast);
        let first = parts.next().map(String::from);
        let later = parts.map(|part| {
            let rest = part.strip_prefix('-').unwrap_or(part);
            match rest.trim_start_matches(|letter: char| letter.is_ascii_digit()) {
                after if after.len() == rest.len() => format!("{cast}{part}"),
                after => format!("{}{suffix}{after}", &part[..part.len() - after.len()]),
            }
        });
        first.into_iter().chain(later).collect()
    })
}

/// Removes each `[abi:TAG]`. Numba puts a hundred characters of its settings there.
fn without_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    first.into_iter().chain(parts.map(|part| part.split_once(']').map_or(part, |(_, rest)| rest))).collect()
}

/// Whether a user's `wanted` names a mangled function. It may be spelled as [`demangle`] or [`shorten`] do, with any
/// spacing, and without its outer scopes or its template arguments.
pub fn is_name_of(wanted: &str, mangled: &str) -> bool {
    if mangled == wanted {
        return true;
    }
    // Demangling is slow, and a framework has many thousands of kernels.
    if !mangled.contains(identifier(wanted).as_str()) && !wanted.contains("operator") && !wanted.contains('~') {
        return false;
    }
    let plain = |name: &str| tidy(name).replace(' ', "");
    let (full, wanted) = (demangle(mangled), plain(wanted));
    [without_arguments(&full), shorten(mangled), full].iter().any(|name| ends_with_name(&plain(name), &wanted))
}

/// The last word that is outside all brackets. In the name of a function that is the function's own.
pub fn identifier(name: &str) -> String {
    let mut depth = 0;
    let outside = name.chars().map(|character| {
        depth += i32::from("<({[".contains(character)) - i32::from(">)}]".contains(character));
        if depth == 0 && (character.is_alphanumeric() || character == '_') { character } else { ' ' }
    });
    outside.collect::<String>().split_whitespace().next_back().unwrap_or_default().into()
}

/// Whether `name` is the whole of `full`, or all that follows one of its `::`.
pub fn ends_with_name(full: &str, name: &str) -> bool {
    full.strip_suffix(name).is_some_and(|scopes| scopes.is_empty() || scopes.ends_with("::"))
}

/// Removes the template arguments from a demangled name.
pub fn without_arguments(name: &str) -> String {
    let mut depth = 0;
    let is_outside = |&character: &char| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0 && character != '>'
    };
    name.chars().filter(is_outside).collect()
}

/// The types in a mangled function's signature.
pub fn parameter_types(name: &str) -> Vec<String> {
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name.as_bytes()).ok()).flatten();
    let signature = symbol.and_then(|symbol| symbol.demangle(&DemangleOptions::new()).ok()).unwrap_or_default();
    let (mut types, mut depth, mut end) = (Vec::new(), 0, signature.len().saturating_sub(1));
    for (at, byte) in signature.bytes().enumerate().rev().filter(|_| signature.ends_with(')')) {
        depth += i32::from(b">)}".contains(&byte)) - i32::from(b"<({".contains(&byte));
        if depth == 0 || (depth == 1 && byte == b',') {
            types.insert(0, signature[at + 1..std::mem::replace(&mut end, at)].trim().to_owned());
        }
        if depth == 0 {
            break;
        }
    }
    types
}

/// Splits a mangled name into its enclosing scopes, outermost first, and the name within them.
pub fn split(name: &str) -> (Vec<String>, String) {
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
pub fn without_internal_prefix(name: &str) -> String {
    let stripped = || {
        let nested = name.strip_prefix("_ZN")?;
        let (length, rest) = nested.split_at(nested.find(INTERNAL)?);
        // Substitutions such as `S0_` count the components before them, so one has to stay in its place.
        Some(format!("_ZN12_GLOBAL__N_1{}", rest.get(length.parse().ok()?..)?))
    };
    stripped().unwrap_or_else(|| name.into())
}

/// Whether a mangled name is in the namespace that nvcc makes up for static functions.
pub fn is_internal(name: &str) -> bool {
    name.contains(INTERNAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_and_long_names() {
        assert_eq!(
            parameter_types("_Z4loadPfPKfm3BoxIifE"),
            ["float*", "float const*", "unsigned long", "Box<int, float>"]
        );
        assert!(parameter_types("load").is_empty());
        assert_eq!(without_parameters("_ZNK1a3BoxIiE5WEighEi"), "_ZN1a3BoxIiE5WEighE");
        let long = format!("_Z1kILi4E3BoxI80{}EEvv", "x".repeat(80));
        assert_eq!((shorten(&long).as_str(), shorten("_Z1kILi4EEvv").as_str()), ("k<4, Box<...> >", "k<4>"));
    }

    #[test]
    fn every_spelling_names_the_function() {
        let long = format!("_ZN1a12_GLOBAL__N_11kILi4E3BoxI80{}EEEvv", "x".repeat(80));
        for wanted in [&long, &demangle(&long), &shorten(&long), "a::k", "k", "k<4,Box<...>>"] {
            assert!(is_name_of(wanted, &long), "{wanted}");
        }
        assert!(!["b::k", "k<5, Box<...> >", "a", "Box", ""].iter().any(|wanted| is_name_of(wanted, &long)));
    }

    #[test]
    fn lambdas_and_unnamed_namespaces() {
        assert_eq!(shorten("_Z4eachIZ4mainEUliE_EvT_Pi"), "each<main::{lambda(int)#1}>");
        assert_eq!(shorten("_ZN2at6native36_GLOBAL__N__a58cedb4_8_names_cu_main6hiddenEPi"), "at::native::hidden");
    }

    #[test]
    fn numbers_have_suffixes() {
        assert_eq!(shorten("_Z1kILm2ELln3ELj4EZ1flEUllE_Evv"), "k<2ul, -3l, 4u, f(long)::{lambda(long)#1}>");
        assert!(is_name_of("k<(unsigned long)2>", "_Z1kILm2EEvv"));
    }

    #[test]
    fn a_name_of_numbas_is_short() {
        let name = "_ZN8__main__4takeB2v1B12cw51cXTLSUwvE5ArrayIfLi1E1C7mutable7alignedE";
        assert_eq!((shorten(name).as_str(), is_name_of("take", name)), ("__main__::take", true));
    }

    #[test]
    fn scopes_are_split_outside_brackets_only() {
        assert_eq!(split("_ZN7physics6limits7ceilingE"), (vec!["physics".into(), "limits".into()], "ceiling".into()));
        assert_eq!(split("_ZN1a3BoxINS_4ItemEEE"), (vec!["a".into()], "Box<a::Item>".into()));
        assert_eq!(split("_ZN16_INTERNAL_1_k_cu6helperEf"), (vec![], "helper".into()));
        assert_eq!(split("f"), (vec![], "f".into()));
    }
}
