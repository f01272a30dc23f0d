package config

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
)

// maxBlanks is how many of a document's blanks are named.
const maxBlanks = 10

// blank is a setting that was written with no value, as a template leaves one whose variable is unset.
type blank struct {
	line         int
	path, effect string
}

// Blanks returns a warning for each setting that is written with no value. Load accepts these, since a
// released agent does, and an upgrade must not stop a host. It leaves every other fault to Load.
func Blanks(sources Sources) []string {
	agent := defaultAgent()
	warnings := append(
		blanksIn(input{sources.OnboardingFile, DefaultOnboardingFile, EnvOnboarding, sources.OnboardingText}, onboardingKind, &Onboarding{}),
		blanksIn(input{sources.AgentFile, DefaultAgentFile, EnvAgent, sources.AgentText}, agentKind, &agent)...)
	workloads, _ := LoadWorkloads(sources)
	for _, declared := range workloads {
		for _, file := range sources.WorkloadFiles(declared.Name).Settings {
			warnings = append(warnings, blanksIn(input{defaultFile: file}, workloadKind, &WorkloadConfig{})...)
		}
	}
	return warnings
}

func blanksIn[T any](in input, kind string, target *T) []string {
	// A pipe can be read only once, and that is for Load.
	if info, err := os.Stat(cmp.Or(in.file, in.defaultFile)); err == nil && !info.Mode().IsRegular() {
		return nil
	}
	warnings, _ := load(in, func(origin, text string) (warnings []string, _ error) {
		d := decodeDocument(origin, text, kind, target)
		for _, b := range d.blanks {
			// A second line may have given it a value.
			if set := d.lines[b.path]; (set == 0 || set == b.line) && len(warnings) < maxBlanks {
				warnings = append(warnings, fmt.Sprintf("%s: line %d: %s has no value, so it is %s; give it one, or remove it",
					origin, b.line, b.path, b.effect))
			}
		}
		return warnings, nil
	})
	return warnings
}

// noteBlank records a field that keeps its default. A section with nothing under it leaves no doubt.
func (d *document) noteBlank(line int, path string, field reflect.Value) {
	switch {
	case field.Kind() == reflect.Bool:
		d.blanks = append(d.blanks, blank{line, path, fmt.Sprint(field.Bool())})
	case field.Kind() != reflect.Struct || scalarSetter(field) != nil:
		d.blanks = append(d.blanks, blank{line, path, "ignored"})
	}
}
