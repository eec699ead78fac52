//! Tests of the table of functions against NVIDIA's own `cudadebugger.h`, with the C compiler as the judge.

use std::fmt::Write;
use std::process::Command;

use super::api::FUNCTIONS;
use super::revisions::{RELEASES, Revision};

const HEADERS: [&str; 4] = ["12.2", "12.4", "12.9", "13.1"];

fn header(release: &str) -> String {
    let packed = std::fs::read(format!("{}/../tests/standin/headers/{release}.h.xz", env!("CARGO_MANIFEST_DIR")));
    let mut text = Vec::new();
    lzma_rs::xz_decompress(&mut packed.unwrap().as_slice(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn table_text(header: &str) -> &str {
    header.rsplit_once("struct CUDBGAPI_st {").unwrap().1
}

/// The name and the parameters' types of each function in a part of the table.
fn declarations(text: &str) -> Vec<(&str, Vec<&str>)> {
    fn declaration(text: &str) -> (&str, Vec<&str>) {
        let (name, rest) = text.split_once(')').unwrap();
        let parameters = rest.split_once('(').unwrap().1.split_once(')').unwrap().0.split(',');
        let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let types = parameters.map(|parameter| parameter.trim().trim_end_matches(is_in_name).trim());
        (name, types.filter(|kind| !kind.is_empty()).collect())
    }
    text.split("CUDBGResult (*").skip(1).map(declaration).collect()
}

fn revision_of(header: &str) -> Revision {
    let number = |part| {
        let rest = header.split_once(&format!("#define CUDBG_API_VERSION_{part}")).unwrap().1;
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    Revision::of(["MAJOR", "MINOR", "REVISION"].map(number)).unwrap()
}

#[test]
fn each_function_has_the_slot_and_the_arguments_that_the_header_gives_it() {
    // A function gets a number after its name when a later one takes the name.
    let stem = |name: &'_ str| name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
    for release in HEADERS {
        let mut source = header(release).replace("\"cuda_stdint.h\"", "<stdint.h>");
        let (text, revision) = (source.clone(), revision_of(&source));
        let declared = declarations(table_text(&text));
        for &(slot, name, arguments) in FUNCTIONS.iter().filter(|(slot, ..)| revision.has_slot(*slot)) {
            let (real_name, types) = &declared[slot];
            assert_eq!((stem(real_name), types.len()), (stem(name), arguments.len()), "slot {slot} of {release}");
            let mut check =
                |what: String, size| writeln!(source, "_Static_assert({what} == {size}, \"{name}\");").unwrap();
            check(format!("__builtin_offsetof(struct CUDBGAPI_st, {real_name})"), slot * size_of::<usize>());
            for (kind, &(size, target)) in types.iter().zip(arguments) {
                check(format!("sizeof({kind})"), size);
                target.filter(|_| !kind.contains("void")).inspect(|&size| check(format!("sizeof(*({kind})0)"), size));
            }
        }
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source).unwrap();
        let judged = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
        assert!(judged.status.success(), "{release}: {}", String::from_utf8_lossy(&judged.stderr));
    }
}

#[test]
fn each_release_has_as_many_functions_as_its_header() {
    let slots = |release| RELEASES.iter().find(|(found, ..)| *found == release).unwrap().2;
    for release in &HEADERS[..3] {
        let text = header(release);
        let [major, minor, _] = revision_of(&text).version;
        assert_eq!(declarations(table_text(&text)).len(), slots([major, minor]), "{release}");
    }
    // For the releases between, a later header says which functions each one added.
    let text = header("12.9");
    for minor in 2..9 {
        let (earlier, _) = table_text(&text).split_once(&format!("/* 12.{} Extensions */", minor + 1)).unwrap();
        assert_eq!(declarations(earlier).len(), slots([12, minor]), "12.{minor}");
    }
}
