# For verl's actor_rollout_ref.rollout.agent.agent_loop_config_path; see docs/trainers.md.
- name: unirun
  _target_: unirun.verl.AgentLoop
