package main

import (
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/doctor"
	"mesh.internal/onboarding/agent/preflight"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/promised"
)

var update = flag.Bool("update", false, promised.UpdateUsage)

func TestPromisedCommandsAndFlags(t *testing.T) {
	list := promised.List{File: "agent-flags.txt", Promise: "the agent's commands and flags keep working"}
	list.Check(t, promised.CommandLines(newRootCommand()), *update)
}

func TestPromisedJSONFields(t *testing.T) {
	outputs := promised.Outputs{
		"onboarding-agent config show": {reflect.TypeFor[config.Config]()},
		"onboarding-agent doctor":      {reflect.TypeFor[doctor.Report]()},
		"onboarding-agent preflight":   {reflect.TypeFor[preflight.Report]()},
		"onboarding-agent status":      {reflect.TypeFor[control.Status]()},
	}
	list := promised.List{File: "agent-json.txt", Promise: "the fields of the agent's --json keep working"}
	list.Check(t, outputs.Lines(t, newRootCommand()), *update)
}

// Viper makes most of these names at run time, so a variable counts only if setting it changes the options.
func TestPromisedVariablesForOptions(t *testing.T) {
	names := []string{config.EnvOnboarding, config.EnvAgent, config.EnvRootCerts, config.EnvJoinToken}
	for _, cmd := range promised.Commands(newRootCommand()) {
		for _, each := range promised.Flags(cmd) {
			names = append(names, "ONBOARDING_AGENT_"+strings.ToUpper(strings.ReplaceAll(each.Name, "-", "_")))
		}
	}
	for _, name := range names {
		t.Setenv(name, "")
	}
	root := newRootCommand()
	programs.Check(t, root.ParseFlags(nil))
	plain, err := optionsOf(root)
	programs.Check(t, err)

	var read []string
	for _, name := range names {
		programs.Check(t, os.Setenv(name, "127.0.0.9"))
		changed, err := optionsOf(root)
		changed.Log = plain.Log
		// A refusal of the value shows that it was read, too.
		if err != nil || !reflect.DeepEqual(changed, plain) {
			read = append(read, name)
		}
		programs.Check(t, os.Unsetenv(name))
	}
	list := promised.List{File: "agent-variables.txt", Promise: "the environment variables that configure the agent keep working"}
	list.Check(t, read, *update)
}
