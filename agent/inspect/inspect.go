// Package inspect answers what operators may ask of a host from the cluster. The list
// is fixed, the agent chooses every path, and all text passes through package redact.
package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/doctor"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/redact"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Host is a machine whose agent runs with some options.
type Host struct{ agent.Options }

// Of returns what answers for a workload, or for "" for a whole host.
func (h Host) Of(workload string) link.Inspector {
	h.Workload = workload
	return h.Answer
}

// Answer implements link.Inspector.
func (h Host) Answer(ctx context.Context, asked *onboardingv1.Inspection, out io.Writer) error {
	h.Log.Info("answering an inspection from the cluster", "operation", strings.ToLower(strings.TrimPrefix(asked.GetOperation().String(), "OPERATION_")))
	if asked.GetOperation() == onboardingv1.Inspection_OPERATION_BUNDLE {
		return doctor.Examine(ctx, h.Options).WriteBundle(ctx, out)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	setup, _ := agent.Load(h.Options).Of(h.Workload)
	settings := setup.Settings.Agent
	var text io.ReadCloser
	var err error
	switch asked.GetOperation() {
	case onboardingv1.Inspection_OPERATION_AGENT_LOGS, onboardingv1.Inspection_OPERATION_SIDECAR_LOGS:
		text, err = h.logs(ctx, asked, settings.Sidecar)
	case onboardingv1.Inspection_OPERATION_CONFIG_DUMP:
		text, err = h.askEnvoy(ctx, http.MethodGet, "/config_dump")
	case onboardingv1.Inspection_OPERATION_CLUSTERS:
		text, err = h.askEnvoy(ctx, http.MethodGet, "/clusters?format=json")
	case onboardingv1.Inspection_OPERATION_STATS:
		text, err = h.askEnvoy(ctx, http.MethodGet, "/stats")
	case onboardingv1.Inspection_OPERATION_LOG_LEVEL:
		text, err = h.logLevel(ctx, asked.GetLevel())
	case onboardingv1.Inspection_OPERATION_DOCTOR:
		var report []byte
		report, err = json.MarshalIndent(doctor.Examine(ctx, h.Options).Shared(), "", "  ")
		text = io.NopCloser(bytes.NewReader(report))
	default:
		err = errors.New("this agent does not know that inspection; upgrade it")
	}
	if err != nil {
		return err
	}
	defer text.Close()
	return redact.New(settings.Secrets()...).Copy(out, text)
}

func (h Host) askEnvoy(ctx context.Context, method, path string) (io.ReadCloser, error) {
	status, err := h.Client().Status(ctx)
	if err != nil {
		return nil, err
	}
	return status.AskEnvoy(ctx, method, path)
}

// logLevel sets the levels, if any are given, and returns those in force.
func (h Host) logLevel(ctx context.Context, level string) (io.ReadCloser, error) {
	path := "/logging"
	switch {
	case level == "":
	case !onboardingv1.IsLogLevel(level):
		return nil, fmt.Errorf("%.60q is not a log level", level)
	case strings.Contains(level, ":"):
		path += "?paths=" + level
	default:
		path += "?level=" + level
	}
	return h.askEnvoy(ctx, http.MethodPost, path)
}
