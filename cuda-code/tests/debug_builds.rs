//! The debug information of `-G` builds, for the newest architectures and with optimisation.

mod samples;

use cuda_code::cubin::Cubin;
use cuda_code::cubin::debug_info::Base;

#[test]
fn dynamic_shared_memory_starts_after_the_drivers_part() {
    for (architecture, image) in samples::cubins("dynamic-shared") {
        let cubin = Cubin::parse(image.into()).unwrap();
        let locations = cubin.debug_info.entries.iter().flat_map(|entry| &entry.locations);
        let is_parameter = |base: &&Base| **base == Base::Address(cubin.parameter_base);
        let addresses = locations.map(|location| &location.base).filter(|base| matches!(base, Base::Address(_)));
        let others: Vec<_> = addresses.filter(|base| !is_parameter(base)).collect();
        assert_eq!(others, [&Base::Address(0x400)], "sm_{architecture}");
    }
}

#[test]
fn an_optimised_debug_build_has_lines_and_parameters_but_no_variables() {
    for (_, image) in samples::cubins("dynamic-shared-optimised") {
        let cubin = Cubin::parse(image.into()).unwrap();
        assert!(cubin.lines.files.iter().any(|path| path.ends_with("dynamic_shared.cu")));
        assert_eq!((cubin.functions[0].parameters.len(), cubin.debug_info.entries.len()), (1, 0));
    }
}
