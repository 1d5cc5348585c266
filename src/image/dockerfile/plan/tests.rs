use super::*;
use crate::files::Files;
use crate::image::Dockerfile;
use proptest::prelude::*;
use std::time::Duration;

fn plan_on(base: &ImageConfig, text: &str) -> Result<Plan> {
    let build = Dockerfile::new(text, &Files::new())?.build(&[], true, Duration::MAX);
    plan(&build, &vec![base; build.bases.len()])
}

fn last_stage(text: &str) -> Stage {
    plan_on(&ImageConfig::default(), text).unwrap().pop_last().unwrap().1
}

fn last_run(text: &str) -> Run {
    match last_stage(text).steps.pop().unwrap().action {
        Action::Run(run) => run,
        other => panic!("{other:?}"),
    }
}

fn variable(run: &Run, name: &str) -> Option<String> {
    run.env.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone())
}

#[test]
fn a_global_argument_reaches_only_the_stages_that_declare_it() {
    let run = last_run("ARG A=1 B=2\nFROM a\nARG A\nARG TARGETOS\nRUN x");
    let found = ["A", "B", "TARGETOS", "TARGETARCH"].map(|name| variable(&run, name));
    assert_eq!(found, [Some("1".into()), None, Some("linux".into()), None]);
}

#[test]
fn arguments_are_inherited_from_a_stage_but_not_stored_in_the_image() {
    let text = "FROM a AS one\nARG A=1\nFROM ONE\nRUN x";
    assert_eq!(variable(&last_run(text), "A"), Some("1".into()));
    assert_eq!(last_stage(text).config.env.unwrap().len(), 1);
}

#[test]
fn unused_stages_are_skipped_with_their_errors() {
    let text = "FROM a AS used\nFROM --platform=linux/s390x a\nRUN --mount=type=ssh x\n\
        FROM a\nCOPY --from=used /a /b";
    let plan = plan_on(&ImageConfig::default(), text).unwrap();
    assert_eq!(plan.into_keys().collect::<Vec<_>>(), [0, 2]);
}

#[test]
fn a_lone_here_document_is_the_script() {
    assert_eq!(last_run("FROM a\nRUN <<-E\n\techo $A\n\tE").argv, ["/bin/sh", "-c", "echo $A\n"]);
}

#[test]
fn a_trigger_that_needs_a_context_is_refused_without_one() {
    let base = ImageConfig { on_build: Some(vec!["COPY . /app".into()]), ..Default::default() };
    let error = format!("{:#}", plan_on(&base, "FROM a").unwrap_err());
    assert!(error.starts_with("line 1 (`ONBUILD COPY . /app` of the base): the build has no con"));
}

#[test]
fn errors_name_the_line_and_the_instruction() {
    for (line, problem) in [
        ("import os", "unknown instruction"),
        ("RUN cat <<E", "no line ends the here-document \"E\""),
        ("RUN --mount=type=secret,id=a x", "builds get no secrets"),
        ("RUN --mount=type=cache,target=/a,tagret=b x", "unknown mount option \"tagret\""),
        ("RUN --network=host x", "the native provider does not support \"--network=host\""),
        ("ADD https://example.com/a.git#main /a", "the native provider can't add a git"),
        ("COPY --from=1 a b", "\"1\" is no earlier stage"),
        ("COPY a", "expected a source and a destination"),
        ("ENV a=1 b", "expected NAME=VALUE"),
        ("EXPOSE http", "\"http\" is not a port"),
        ("HEALTHCHECK --interval=5 CMD x", "\"5\" is not a valid --interval"),
        ("SHELL bash -c", "expected a JSON array"),
        ("FROM --platform=linux/s390x a", "the stage is for \"linux/s390x\""),
    ] {
        let error = plan_on(&ImageConfig::default(), &format!("FROM a\n\n{line}")).unwrap_err();
        let expected = format!("line 3 (`{line}`): {problem}");
        assert!(format!("{error:#}").starts_with(&expected), "{error:#}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_path_stays_below_the_root(dir in "[a./]{0,8}", path in "[a./]{0,12}") {
        let result = absolute(&dir, &path);
        let is_plain = |name: &str| !matches!(name, "" | "." | "..");
        let names = result.to_str().unwrap().strip_prefix('/').unwrap();
        prop_assert!(names.is_empty() || names.split('/').all(is_plain));
        prop_assert_eq!(absolute("/other", &result), result);
    }

    #[test]
    fn no_text_makes_the_planner_panic(
        lines in prop::collection::vec(
            "(FROM|RUN|COPY|ADD|ENV|ARG|ONBUILD|ONBUILD RUN|HEALTHCHECK|E|#) \
             (--from=|--mount=|--chmod=|<<|E|é|\\$|\\$\\{|\\}|\
             \\\\|\\\\\n|'|\"|\\[|\\]|=|,|/| ){0,8}",
            0..6,
        ),
    ) {
        let _ = plan_on(&ImageConfig::default(), &format!("FROM a\n{}", lines.join("\n")));
    }
}
