//! Whether waiting for the model counts against a Harbor task's timeout.

use super::*;

fn stop_reason_with_a_slow_model(config: Value) -> Value {
    let suite = Suite::new(config);
    suite.add("t", "[agent]\ntimeout_sec = 5", &["true", SOLVE], &[]);
    let model = Model::new(|request| request.obey().after(3.0));
    suite.0.run_with(&model, &["--no-network"]).exits(0).result("t")["stop_reason"].take()
}

#[test]
#[ignore = "needs Docker"]
fn waiting_for_the_model_counts_against_the_timeout_by_default() {
    assert_eq!(stop_reason_with_a_slow_model(json!({})), "timeout");
}

#[test]
#[ignore = "needs Docker"]
fn timeout_includes_model_can_be_turned_off() {
    assert_eq!(stop_reason_with_a_slow_model(json!({"timeout_includes_model": false})), "finished");
}
