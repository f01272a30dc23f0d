package config_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const clean = `apiVersion: config.agent.onboarding.tetrate.io/v1alpha1
kind: OnboardingConfiguration
onboardingEndpoint:
  host: plane.example.com
  port: 443
workloadGroup:
  namespace: payments
  name: ledger
workload:
  labels:
    example.com/Build_Tag: "1.10"
settings:
  connectedOver: INTERNET
`

const everyAgentField = `kind: AgentConfiguration
host:
  locality: eu/eu-1
  custom:
    audience: mesh
    credential:
    - plugin:
        name: jwt
        args: [--ttl, 010]
        env: [{name: KEY, value: hunter2}]
    - file: /run/jwt
    hostinfo:
      basic:
        networkInterfaces: {include: [^eth], exclude: [^eth9$]}
sidecar:
  istio: {revision: 1-28}
  stdout: {filename: out.log}
  stderr: {filename: err.log}
  statusPort: 1
  adminPort: 2
  applicationGroup: app
  installRoot: /opt
probe: {allowExec: false}
capture:
  excludeInboundPorts: [111]
  excludeOutboundPorts: ["2049"]
  excludeOutboundRanges: [10.1.2.3/16, "fd00::1"]
  excludeInterfaces: [docker0]
  excludeUsers: [backup, 1001]
dns: {enabled: false, hostsFile: /tmp/hosts, extraDomains: [mesh.example.com]}
settings:
  connection:
    timeout: 2m
    retryPolicy:
      exponentialBackoff: {initialInterval: 250ms}
`

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// load keeps the machine's own default files out of a test.
func load(t *testing.T, s config.Sources) (config.Config, error) {
	t.Helper()
	for path, text := range map[*string]string{&s.OnboardingFile: s.OnboardingText, &s.AgentFile: s.AgentText, &s.JoinTokenFile: s.JoinTokenText, &s.RootCertsFile: s.RootCertsText} {
		if *path == "" && text == "" {
			*path = os.DevNull
		}
	}
	return config.Load(s)
}

func mustLoad(t *testing.T, s config.Sources) config.Config {
	t.Helper()
	c, err := load(t, s)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func token(t *testing.T) string {
	t.Helper()
	text, err := jointoken.Format(&onboardingv1.JoinToken{
		Endpoint: "[fd00::1]:8443", Id: "abc", Secret: bytes.Repeat([]byte("s"), jointoken.SecretSize),
		Group: &onboardingv1.GroupName{Namespace: "payments", Name: "ledger"},
	})
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func edit(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }

func TestConfigReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := config.Onboarding{
		APIVersion: "config.agent.onboarding.tetrate.io/v1alpha1", Kind: "OnboardingConfiguration",
		Endpoint: config.Endpoint{Host: "plane.example.com", Port: 443, Security: config.TransportSecurity{TLS: &config.TLS{SNI: "plane.example.com"}}},
		Group:    config.Group{Namespace: "payments", Name: "ledger"},
		Workload: config.Workload{Labels: map[string]string{"example.com/Build_Tag": "1.10"}},
		Settings: config.OnboardingSettings{ConnectedOver: config.Internet},
	}
	asJSON, err := json.MarshalIndent(want, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":             clean,
		"CRLF":              edit("\n", "\r\n"),
		"CR":                edit("\n", "\r"),
		"byte-order mark":   "\ufeff" + clean,
		"UTF-16 LE":         inUTF16(binary.LittleEndian, "\ufeff"+edit("\n", "\r\n")),
		"UTF-16 BE":         inUTF16(binary.BigEndian, "\ufeff"+clean),
		"UTF-16 unmarked":   inUTF16(binary.LittleEndian, clean),
		"document markers":  "# é\n---\n" + clean + "---\n",
		"no final newline":  strings.TrimSpace(clean),
		"JSON with tabs":    string(asJSON),
		"JSON on one line":  strings.NewReplacer("\n", "", "\t", "", ": ", ":", "/", `\/`).Replace(string(asJSON)),
		"snake_case":        edit("apiVersion", "api_version", "onboardingEndpoint", "onboarding_endpoint", "connectedOver", "connected_over"),
		"quoted port":       edit("443", `"443"`),
		"unquoted 1.10":     edit(`"1.10"`, "1.10"),
		"host:port":         edit("\n  port: 443", ":443"),
		"host:port, port":   edit("plane.example.com", "plane.example.com:443"),
		"enum number":       edit("INTERNET", "2"),
		"null for a branch": edit("443", "443\n  transportSecurity: {tls: {}, none: null}"),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustLoad(t, config.Sources{OnboardingFile: file(t, text)}).Onboarding); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFaultNamesFileLineFieldAndFix(t *testing.T) {
	for _, c := range []struct{ onboarding, agent, want string }{
		{onboarding: edit("  port:", "  prot:"), want: `line 5: onboardingEndpoint: unknown field "prot"; did you mean port?`},
		{onboarding: edit("workloadGroup", "WorkloadGroup"), want: `line 6: unknown field "WorkloadGroup"; did you mean workloadGroup?`},
		{onboarding: clean + "spec: {}", want: `line 14: unknown field "spec"; check its spelling and indentation: the fields here are apiVersion`},
		{onboarding: clean + "workload_group: {}", want: "line 14: workloadGroup: it is already set on line 6; keep one"},
		{onboarding: edit(`"1.10"`, "a\n    example.com/Build_Tag: b"), want: `line 12: workload.labels["example.com/Build_Tag"]: it is already set on line 11`},
		{onboarding: everyAgentField, want: `line 1: kind: "AgentConfiguration" does not belong here; set it to OnboardingConfiguration`},
		{onboarding: edit("v1alpha1", "v2"), want: "line 1: apiVersion: "},
		{onboarding: edit("443", "70000"), want: `line 5: onboardingEndpoint.port: "70000" is not a port; write a number`},
		{onboarding: edit("plane.example.com", "plane:1"), want: "line 4: onboardingEndpoint.host: it names port 1, but"},
		{onboarding: edit("plane.example.com", "https://plane"), want: "line 4: onboardingEndpoint.host: this is a URL"},
		{onboarding: edit("  name: ledger\n", ""), want: "line 6: workloadGroup.name: it is missing; set it"},
		{onboarding: edit("payments", "Payments"), want: `line 7: workloadGroup.namespace: "Payments" is not a namespace`},
		{onboarding: edit(`"1.10"`, "a b"), want: `line 11: workload.labels["example.com/Build_Tag"]: "a b" is not a label value`},
		{onboarding: edit("INTERNET", "LAN"), want: "line 13: settings.connectedOver: \"LAN\" is not a kind of network; write VPC or INTERNET"},
		{onboarding: edit("443", "443\n  transportSecurity:\n    tls:\n    none:"), want: "line 8: onboardingEndpoint.transportSecurity.none: it cannot be set together with tls"},
		{onboarding: edit("  host", "\thost"), want: "line 4: found character that cannot start any token; line 4 has a tab; indent with spaces"},
		{onboarding: clean + "---\n" + clean, want: "line 15: a second document"},
		{onboarding: clean + "# caf\xe9", want: "line 14 is not UTF-8"},
		{onboarding: "- a", want: "line 1: expected fields"},
		{agent: "host:\n  aws: {}\n  gcp: {}", want: "line 3: host.gcp: it cannot be set together with aws"},
		{agent: "host:\n  gcp: {endpoint: localhost}", want: "line 2: host.gcp.endpoint: this is not the URL"},
		{agent: "host:\n  notices: off", want: `line 2: host.notices: "off" is not drain, approve or ignore`},
		{agent: "host:\n  notices: ignore\n  aws: {warmPool: true}", want: "line 3: host.aws.warmPool: it needs the notices"},
		{agent: "host:\n  custom: {}", want: "line 2: host.custom.credential: it is missing"},
		{agent: "host:\n  custom:\n    credential:\n    - plugin: {path: x}", want: "line 4: host.custom.credential[0].plugin.name: it is missing"},
		{agent: strings.Replace(everyAgentField, "^eth]", "'eth(']", 1), want: "line 14: host.custom.hostinfo.basic.networkInterfaces.include[0]: \"eth(\" is not an RE2"},
		{agent: "capture:\n  excludeInboundPorts: 22,80", want: "line 2: capture.excludeInboundPorts: expected a list"},
		{agent: "capture:\n  excludeOutboundRanges:\n  - 10.0.0.0/33", want: `line 3: capture.excludeOutboundRanges[0]: "10.0.0.0/33" is not an address range`},
		{agent: "settings: {connection: {timeout: 30}}", want: `line 1: settings.connection.timeout: "30" is not a duration`},
		{agent: "probe: {allowExec: maybe}", want: "line 1: probe.allowExec: \"maybe\" is neither"},
		{agent: "sidecar: {istio: {revision: 1.28}}", want: "line 1: sidecar.istio.revision: \"1.28\" is not a revision"},
	} {
		path := file(t, c.onboarding+c.agent)
		sources := config.Sources{OnboardingFile: path}
		if c.agent != "" {
			sources = config.Sources{OnboardingText: clean, AgentFile: path}
		}
		if _, err := load(t, sources); err == nil || !strings.Contains(err.Error(), path+": "+c.want) {
			t.Errorf("got %v\nwant %s", err, c.want)
		}
	}
}

func TestOversizedInputIsRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for path, want := range map[string]string{
		file(t, clean+"#"+strings.Repeat("x", 1<<20)): "larger than 1 MiB",
		"/dev/zero":              "larger than 1 MiB",
		file(t, bomb):            "aliases expanded",
		file(t, "a: &a [*a, b]"): "aliases expanded",
	} {
		if _, err := load(t, config.Sources{OnboardingFile: path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTokenIsEnoughAlone(t *testing.T) {
	for _, s := range []config.Sources{
		{JoinTokenText: token(t)},
		{JoinTokenFile: file(t, token(t)+"\n")},
		{JoinTokenFile: file(t, inUTF16(binary.LittleEndian, "\ufeff"+token(t)+"\r\n"))},
	} {
		c := mustLoad(t, s)
		if o := c.Onboarding; o.Endpoint.Address() != "[fd00::1]:8443" || o.Group.Name != "ledger" || c.Token.GetId() != "abc" {
			t.Errorf("got %+v", o)
		}
	}
}

func TestTokenAndDocumentTogether(t *testing.T) {
	if got := mustLoad(t, config.Sources{OnboardingText: clean, JoinTokenText: token(t)}).Onboarding.Endpoint.Address(); got != "plane.example.com:443" {
		t.Errorf("the endpoint is %s, want the document's", got)
	}
	_, err := load(t, config.Sources{OnboardingText: edit("ledger", "other"), JoinTokenText: token(t)})
	if err == nil || !strings.Contains(err.Error(), "is for group payments/ledger") {
		t.Errorf("a token for another group gave %v", err)
	}
}

func TestNamedFileWinsOverEnvironmentWhichWinsOverDefault(t *testing.T) {
	other := edit("ledger", "other")
	for path, want := range map[string]string{file(t, clean): "ledger", config.DefaultOnboardingFile: "other"} {
		if got := mustLoad(t, config.Sources{OnboardingFile: path, OnboardingText: other}).Onboarding.Group.Name; got != want {
			t.Errorf("with %s the group is %s, want %s", path, got, want)
		}
	}
	if _, err := load(t, config.Sources{OnboardingFile: filepath.Join(t.TempDir(), "gone")}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing named file gave %v", err)
	}
}

func TestUnconfiguredStillGivesTheRest(t *testing.T) {
	c, err := load(t, config.Sources{AgentText: "sidecar: {statusPort: 9}"})
	if !errors.Is(err, config.ErrUnconfigured) || c.Agent.Sidecar.StatusPort != 9 || c.Agent.Host.Auto == nil || !c.Agent.Probe.AllowExec {
		t.Errorf("got %+v, %v", c.Agent, err)
	}
}

func TestRootsSurviveAConsole(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	one := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	for _, lineBreak := range []string{"\n", "\r\n", " ", `\n`, ""} {
		c := mustLoad(t, config.Sources{OnboardingText: clean, RootCertsText: strings.ReplaceAll(one+one, "\n", lineBreak)})
		if len(c.RootCerts) != 2 || !c.RootCerts[1].Equal(server.Certificate()) {
			t.Errorf("line break %q gave %d roots", lineBreak, len(c.RootCerts))
		}
	}
	for text, want := range map[string]string{"/etc/ca.pem": "not a path", one + one[:200]: "certificate 2 is cut short"} {
		if _, err := load(t, config.Sources{OnboardingText: clean, RootCertsText: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestShowFillsDefaultsAndHidesSecrets(t *testing.T) {
	c := mustLoad(t, config.Sources{JoinTokenText: token(t), AgentText: everyAgentField})
	if got := string(c.Agent.Host.Custom.Credentials[0].Plugin.Env[0].Value); got != "hunter2" {
		t.Errorf("the plugin's variable is %q", got)
	}
	asJSON, jsonErr := c.JSON()
	asYAML, yamlErr := c.YAML()
	if err := errors.Join(jsonErr, yamlErr); err != nil {
		t.Fatal(err)
	}
	shown := string(asJSON) + string(asYAML)
	for _, want := range []string{
		`"onboarding": {`, `"path": "onboarding-agent-jwt-plugin"`, `"maxInterval": "15s"`, `"timeout": "120s"`, `"10.1.0.0/16"`,
		`"fd00::1/128"`, "connectedOver: VPC", `- "010"`, "allowExec: false", "value: (hidden)",
	} {
		if !strings.Contains(shown, want) {
			t.Errorf("%s is missing from\n%s", want, shown)
		}
	}
	for _, secret := range []string{"hunter2", "c3Nzc3Nz", "ssssss", "oajt1_"} {
		if strings.Contains(shown, secret) {
			t.Errorf("%s is shown", secret)
		}
	}
}

// FuzzShownConfigReadsBack also shows that no text makes the decoder panic.
func FuzzShownConfigReadsBack(f *testing.F) {
	f.Add(clean, everyAgentField)
	f.Add(clean, "host: {aws: {ec2: }}\nsidecar: {applicationGroup: \"\\x7f\\u0085 \\U0001F600\"}")
	f.Fuzz(func(t *testing.T, onboarding, agent string) {
		first, err := config.Load(config.Sources{OnboardingText: "#\n" + onboarding, AgentText: "#\n" + agent, JoinTokenFile: os.DevNull, RootCertsFile: os.DevNull})
		if err != nil {
			return
		}
		shown, err := first.YAML()
		if err != nil {
			t.Fatal(err)
		}
		onboarding, agent, _ = strings.Cut(string(shown), "\n---\n")
		want, _ := first.JSON()
		got, _ := mustLoad(t, config.Sources{OnboardingText: onboarding, AgentText: agent}).JSON()
		if strip := strings.NewReplacer(" ", "", "\n", ""); strip.Replace(string(want)) != strip.Replace(string(got)) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	})
}
