package main

import (
	"fmt"
	"strings"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/report"
)

// demo makes HTTP calls through Envoy: between a pod and a booted host if it can, and else between two hosts that are processes.
func demo(t lab.T, withPods bool) {
	s := screen{t: t, start: time.Now()}
	if !withPods || !demoWithPods(s) {
		demoWithProcesses(s)
	}
	s.step("Cleaning up")
}

// screen shows the demo's steps.
type screen struct {
	t     lab.T
	start time.Time
}

func (s screen) step(text string) { fmt.Printf("[%5.1fs] %s\n", time.Since(s.start).Seconds(), text) }

func (s screen) show(text string) {
	fmt.Printf("         %s\n", strings.ReplaceAll(text, "\n", "\n         "))
}

// showCall shows the identities in a call's handshake, which must be the two service accounts'.
func (s screen) showCall(call report.Call, clientID, serverID string) {
	if call.ClientID != clientID || call.ServerID != serverID {
		s.t.Fatalf("the handshake shows the wrong identities: %+v", call)
	}
	s.show(fmt.Sprintf("200 from %s\ncaller %s\nserver %s", call.Server, call.ClientID, call.ServerID))
}

// showDenial repeats a call until Envoy refuses it by policy.
func (s screen) showDenial(call func() error) {
	const denial = "RBAC: access denied"
	lab.Eventually(s.t, "the policy to apply", func() error {
		if err := call(); err == nil || !strings.Contains(err.Error(), "403") || !strings.Contains(err.Error(), denial) {
			return fmt.Errorf("the call gave %v", err) //nolint:errorlint // err may be nil.
		}
		return nil
	})
	s.show("403 " + denial)
}

// denyPolicy keeps an identity from the workloads with the label app=name.
func denyPolicy(name, identity string) string {
	return fmt.Sprintf(`
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: deny}
spec: {selector: {matchLabels: {app: %q}}, action: DENY, rules: [{from: [{source: {principals: [%q]}}]}]}`, name, strings.TrimPrefix(identity, "spiffe://"))
}
