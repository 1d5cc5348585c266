//! Whether waiting for the model counts against a Harbor task's timeout.

use super::*;

// These are slow, and do not depend on the provider.
on_providers!([docker] {
    waiting_for_the_model_counts_against_the_timeout_by_default,
    timeout_includes_model_can_be_turned_off,
});

fn stop_reason_with_a_slow_model(provider: Provider, config: Value) -> Value {
    let suite = Suite::on(provider, config);
    suite.add("t", "[agent]\ntimeout_sec = 5", &["true", SOLVE], &[]);
    let model = Model::new(|request| request.obey().after(3.0));
    suite.0.run_with(&model, &["--no-network"]).exits(0).result("t")["stop_reason"].take()
}

fn waiting_for_the_model_counts_against_the_timeout_by_default(provider: Provider) {
    assert_eq!(stop_reason_with_a_slow_model(provider, json!({})), "timeout");
}

fn timeout_includes_model_can_be_turned_off(provider: Provider) {
    assert_eq!(
        stop_reason_with_a_slow_model(provider, json!({"timeout_includes_model": false})),
        "finished"
    );
}
