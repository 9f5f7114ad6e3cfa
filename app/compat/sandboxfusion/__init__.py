"""SandboxFusion's `run_code`, the API that reinforcement-learning trainers call."""
