package config

// Plugins returns every plugin that the configuration names.
func (a Agent) Plugins() (plugins []*Plugin) {
	custom := a.Host.Custom
	if custom == nil {
		return nil
	}
	if custom.HostInfo.Plugin != nil {
		plugins = append(plugins, custom.HostInfo.Plugin)
	}
	for _, credential := range custom.Credentials {
		if credential.Plugin != nil {
			plugins = append(plugins, credential.Plugin)
		}
	}
	return plugins
}

// Secrets returns the values of the plugins' variables, which a plugin may repeat in an error.
func (a Agent) Secrets() (values []string) {
	for _, plugin := range a.Plugins() {
		for _, variable := range plugin.Env {
			values = append(values, string(variable.Value))
		}
	}
	return values
}
