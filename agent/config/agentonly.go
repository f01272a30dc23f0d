package config

// LoadAgent reads the AgentConfiguration alone, which needs no plane, no group and no secret.
func LoadAgent(sources Sources) (Agent, error) {
	return load(input{sources.AgentFile, DefaultAgentFile, EnvAgent, sources.AgentText}, parseAgent)
}
