//! The fuzzer's seeds and findings.

#[path = "../fuzz/targets.rs"]
mod targets;

#[test]
fn every_stored_fuzz_case_passes() {
    let cases: Vec<_> = glob::glob("tests/fuzz/cases/*/*").unwrap().map(Result::unwrap).collect();
    assert!(!cases.is_empty());
    for case in cases {
        println!("{}", case.display());
        let target = case.parent().unwrap().file_name().unwrap();
        targets::check(target.to_str().unwrap(), &std::fs::read(&case).unwrap());
    }
}
