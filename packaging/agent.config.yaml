apiVersion: config.agent.onboarding.tetrate.io/v1alpha1
kind: AgentConfiguration
