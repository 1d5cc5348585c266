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
fn a_run_counts_it_as_the_leaderboards_do() {
    assert_eq!(stop_reason_with_a_slow_model(json!({})), "timeout");
}

#[test]
#[ignore = "needs Docker"]
fn the_operator_can_leave_it_out() {
    assert_eq!(stop_reason_with_a_slow_model(json!({"timeout_includes_model": false})), "finished");
}
