package compat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/reference"
	"mesh.internal/onboarding/plane/attest"
)

func TestReferenceOfAgentSettings(t *testing.T) {
	agent, err := config.LoadAgent(config.Sources{AgentText: "kind: AgentConfiguration"})
	programs.Check(t, err)
	page := reference.NewPage("agent-settings.md", "The agent's settings", "the comments of the fields in agent/config")
	page.Paragraph("[Configuring the agent](../configuration.md) says where these files go, and has examples. A boolean with no default is `false`, unless its description says otherwise.")
	page.Paragraph("The first two formats are Tetrate's. A field that is marked as not in Tetrate's format was added here, with all the fields under it. " +
		"The comparison is with Tetrate's published docs, and not with its product.")
	comments := reference.ReadComments(readSource(t, "agent/config").files)
	document := func(kind string, defaults reflect.Value) {
		page.Paragraph("## " + kind)
		page.Settings(defaults, "json", comments)
	}
	document("OnboardingConfiguration", reflect.ValueOf(config.Onboarding{}))
	document("AgentConfiguration", reflect.ValueOf(agent))
	document("WorkloadConfiguration", reflect.ValueOf(config.WorkloadConfig{}))
	page.Check(t, *update)
}

func TestReferenceOfChartValues(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(checkout, cluster.Chart, "values.yaml"))
	programs.Check(t, err)
	var values yaml.Node
	programs.Check(t, yaml.Unmarshal(text, &values))
	page := reference.NewPage("chart-values.md", "The chart's values", "the comments in the chart's values.yaml, or of the fields in plane/attest")
	page.Paragraph("[The plane's chart](../chart.md) says how to install it. Helm refuses an unknown value.")
	page.Table("Value", "Default", "Description")
	var walk func(path string, mapping *yaml.Node)
	walk = func(path string, mapping *yaml.Node) {
		for pair := range slices.Chunk(mapping.Content, 2) {
			name, value := path+pair[0].Value, pair[1]
			comment := regexp.MustCompile(`(?m)^# `).ReplaceAllString(pair[0].HeadComment, "")
			if value.Kind == yaml.MappingNode && len(value.Content) > 0 {
				if comment != "" {
					page.Row(name, "", comment)
				}
				walk(name+".", value)
				continue
			}
			written, err := yaml.Marshal(value)
			programs.Check(t, err)
			page.Row(name, reference.Code(strings.TrimSpace(string(written))), comment)
		}
	}
	walk("", values.Content[0])
	page.Paragraph("## identity")
	page.Paragraph("These go under the value `identity`, or in the file of `serve --identity-config`. [Identity](../identity/README.md) has examples.")
	page.Settings(reflect.ValueOf(attest.Config{}), "yaml", reference.ReadComments(readSource(t, "plane/attest").files))
	page.Check(t, *update)
}

func TestReferenceOfResources(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(checkout, cluster.Chart, "definitions", "*.yaml"))
	programs.Check(t, err)
	page := reference.NewPage("resources.md", "Kubernetes resources", "the comments of the fields in plane/crd")
	page.Paragraph("`kubectl explain` shows the same descriptions. OnboardingPolicy and WorkloadAutoRegistration are Tetrate's resources, and ExternalWorkload is Gloo's. " +
		"A field that is marked as not in the publisher's format was added here, with all the fields under it. The comparison is with their published docs, and not with their products.")
	r := resources{page: page, types: reference.ReadComments(readSource(t, "plane/crd").files), seen: map[string]string{}}
	for _, path := range paths {
		crd := readYAML[definition](t, path)
		version := crd.Spec.Versions[0]
		page.Paragraph("## " + crd.Spec.Names.Kind)
		page.Paragraph(fmt.Sprintf("`apiVersion: %s/%s`. %s", crd.Spec.Group, version.Name, strings.ReplaceAll(version.Schema.OpenAPIV3Schema.Description, "\n", " ")))
		page.Table("Field", "Type", "Default", "Description")
		r.fields(crd.Spec.Names.Kind, "", version.Schema.OpenAPIV3Schema)
	}
	page.Check(t, *update)
}

// resources writes the fields of CRDs.
type resources struct {
	page  *reference.Page
	types reference.Comments
	// seen says where each large set of fields was first listed.
	seen map[string]string
}

func (r resources) fields(kind, path string, parent schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		if path == "" && name != "spec" && name != "status" {
			continue
		}
		field := parent.Properties[name]
		inner, at := field, path+name
		if field.Items != nil {
			inner, at = *field.Items, at+"[]"
		}
		description, written := r.describe(cmp.Or(field.Description, inner.Description)), field.written()
		if slices.Contains(parent.Required, name) {
			written += ", required"
		}
		shape, _ := json.Marshal(inner.Properties)
		first, repeated := r.seen[string(shape)]
		// Other spellings have the fields of the usual one, and conditions those of Kubernetes.
		alias := strings.Contains(name, "_") || name == "conditions"
		if repeated && !alias {
			description += " Its fields are those of " + first
		}
		r.page.Row(path+name, written, reference.Code(strings.Trim(string(field.Default), `"`)), description)
		if repeated || alias {
			continue
		}
		if len(inner.Properties) > 3 {
			r.seen[string(shape)] = fmt.Sprintf("%s's `%s`", kind, at)
		}
		r.fields(kind, at+".", inner)
	}
}

// describe drops the name of a Go type, since controller-gen gives a field with no comment that of its type.
func (r resources) describe(text string) string {
	if subject := regexp.MustCompile(`^(\w+) (are|\w+s)\s`).FindStringSubmatch(text); subject != nil {
		for name := range r.types {
			if _, typeName, _ := strings.Cut(name, "."); typeName == subject[1] {
				return reference.WithoutSubject(text, typeName)
			}
		}
	}
	return text
}

func (s *schema) written() string {
	var choices []string
	for _, value := range s.Enum {
		choices = append(choices, reference.Code(strings.Trim(string(value), `"`)))
	}
	switch {
	case choices != nil:
		return strings.Join(choices, ", ")
	case s.IntOrString:
		return "integer or string"
	case s.Items != nil:
		return "list of " + s.Items.written()
	case s.AdditionalProperties != nil:
		return "map of " + s.AdditionalProperties.written()
	}
	return strings.Join(s.Type, " or ")
}

func TestReferenceOfReasonCodes(t *testing.T) {
	s := readSource(t, "cmd", "agent", "plane", "api/onboarding/v1")
	meanings := map[string]string{}
	for _, file := range s.files {
		for _, comment := range file.Comments {
			if name, rest, _ := strings.Cut(comment.Text(), " "); strings.HasPrefix(rest, "means ") {
				code := cmp.Or(s.constants[file.Name.Name+"."+name].value, name)
				meanings[strings.TrimPrefix(code, "REASON_")] = reference.WithoutSubject(comment.Text(), name)
			}
		}
	}
	var conditions, failures, events []string
	for _, line := range reasonCodes(t) {
		switch code := strings.TrimPrefix(line[strings.LastIndex(line, " ")+1:], "REASON_"); {
		case strings.Contains(line, " event "):
			events = append(events, code)
		case code == strings.ToUpper(code):
			failures = append(failures, code)
		default:
			conditions = append(conditions, code)
		}
	}
	page := reference.NewPage("reasons.md", "Reason codes", `the comment "CODE means that ..." where the code is declared or given`)
	page.Paragraph("Scripts and alerts can rely on these codes. The message beside a code gives the cause and the fix, and may change. See also [troubleshooting](../troubleshooting.md).")
	section := func(title, intro string, codes []string) {
		page.Paragraph("## " + title)
		page.Paragraph(intro)
		page.Table("Code", "Meaning")
		for _, code := range slices.Compact(slices.Sorted(slices.Values(codes))) {
			page.Row(code, meanings[code])
		}
	}
	section("Health and conditions", "These appear in the `REASON` column of `onboarding-plane hosts`, in `onboarding-agent status`, and in the conditions of resources.", conditions)
	section("Connection failures", "These say why an agent cannot connect to the plane, or why the plane refuses it.", failures)
	section("Events", "These are Kubernetes events on a WorkloadGroup or on a host's registration. A host's fault also makes an event, with its code from the first table.", events)
	page.Check(t, *update)
}

func TestReferenceOfMetrics(t *testing.T) {
	page := reference.NewPage("metrics.md", "Metrics", "the help in agent/metrics or plane/metrics")
	page.Paragraph("[Monitoring](../monitoring.md) says how to scrape these.")
	section := func(title, intro, url string) {
		text, err := process.Fetch(t.Context(), http.DefaultClient, http.MethodGet, url+"/metrics")
		programs.Check(t, err)
		page.Paragraph("## " + title)
		page.Paragraph(intro)
		page.Table("Metric", "Type", "Labels", "Description")
		for _, family := range regexp.MustCompile(`# HELP (\w+) (.*)\n# TYPE \w+ (\w+)\n(.*)`).FindAllStringSubmatch(string(text), -1) {
			var labels []string
			for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(family[4], -1) {
				labels = append(labels, reference.Code(label[1]))
			}
			page.Row(family[1], family[3], strings.Join(labels, ", "), family[2])
		}
	}
	section("The plane", "Only the leader exports the metrics that have the label `group`.", servePlaneMetrics(t))
	section("The agent", "Counters start from zero at each start or reload. On a host with [several workloads](../workloads.md), "+
		"all but the goroutines and the heap have a series for each, with the label `workload`.", serveAgentMetrics(t))
	page.Check(t, *update)
}
