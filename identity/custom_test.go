package identity_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

const credentialReply = `{"credential": {"token": "a.b.c"}, "expiresAt": "2999-01-01T00:00:00Z"}`

func script(text string, env ...string) *identity.Plugin {
	return &identity.Plugin{Name: "vault", Path: "/bin/sh", Args: []string{"-c", text}, Env: env}
}

func custom(t *testing.T, credentials ...identity.Credential) *identity.Source {
	t.Helper()
	return newSource(t, identity.Config{Kind: identity.KindCustom, Credentials: credentials})
}

func token(t *testing.T, source *identity.Source, attempt int) (string, error) {
	evidence, err := source.Evidence(t.Context(), planeName, digest(), attempt)
	return evidence.GetJwt().GetToken(), err
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	programs.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestATokenFileIsReadForEachProof(t *testing.T) {
	path := filepath.Join(t.TempDir(), "jwt")
	source := custom(t, identity.Credential{File: path})
	for text, want := range map[string]string{"a.b.c": "a.b.c", "\ufeffd.e.f\r\n": "d.e.f"} {
		write(t, path, text)
		if got, err := token(t, source, 0); got != want {
			t.Errorf("got %q, %v", got, err)
		}
	}
	for text, want := range map[string]string{"": "not a signed JWT", "hush": "not a signed JWT", "hush.b.": "not a signed JWT", strings.Repeat("hush", 5000): "longer than"} {
		write(t, path, text)
		_, err := token(t, source, 0)
		expectError(t, err, path, want)
		if err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("the content is in %q", err)
		}
	}
	programs.Check(t, errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)))
	_, err := token(t, source, 0)
	expectError(t, err, "not a regular file")
}

func TestCredentialsTakeTurns(t *testing.T) {
	dir := t.TempDir()
	source := custom(t,
		identity.Credential{File: write(t, filepath.Join(dir, "a"), "a.a.a")},
		identity.Credential{File: filepath.Join(dir, "absent")},
		identity.Credential{File: write(t, filepath.Join(dir, "c"), "c.c.c")})
	for attempt, want := range []string{"a.a.a", "c.c.c", "c.c.c", "a.a.a"} {
		if got, err := token(t, source, attempt); got != want {
			t.Errorf("attempt %d gave %q, %v", attempt, got, err)
		}
	}
}

func TestAPluginGetsItsCallAndNothingElse(t *testing.T) {
	t.Setenv("ONBOARDING_JOIN_TOKEN", "hush")
	seen := filepath.Join(t.TempDir(), "seen")
	plugin := script(`{ cat; env; } > "$SEEN"; echo "$REPLY"`, "SEEN="+seen, "REPLY="+credentialReply)
	for configured, want := range map[string]string{"": planeName, "mesh": "mesh"} {
		source := newSource(t, identity.Config{Kind: identity.KindCustom, Audience: configured, Credentials: []identity.Credential{{Plugin: plugin}}})
		if got, err := token(t, source, 0); got != "a.b.c" {
			t.Fatalf("got %q, %v", got, err)
		}
		text, _ := os.ReadFile(seen)
		for _, want := range []string{`{"audience":"` + want + `"}`, "PLUGIN_NAME=vault\n", "RPC_METHOD_NAME=GetCredential\n", ".v1alpha1.CredentialPlugin\n"} {
			if !strings.Contains(string(text), want) || strings.Contains(string(text), "hush") {
				t.Errorf("want %s, and no secret, in %s", want, text)
			}
		}
	}
}

func TestAPluginRunsAsItsAccount(t *testing.T) {
	programs.NeedRoot(t, "run a plugin as another account")
	source := newSource(t, identity.Config{
		Kind: identity.KindCustom, PluginAccount: &syscall.Credential{Uid: 65534, Gid: 65533},
		Credentials: []identity.Credential{{Plugin: script(`echo "$REPLY" | sed "s/a.b.c/$(id -u).$(id -G).c/"`, "REPLY="+credentialReply)}},
	})
	if got, err := token(t, source, 0); got != "65534.65533.c" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestABadPluginIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`yes hush`:  "wrote more than 65536 bytes",
		`echo hush`: "not the JSON reply",
		`exit 3`:    "exit status 3",
		`echo '{}'`: "no credential.token",
		`echo '{"credential": {"tok{"code": 7, "message": "sealed"}'; exit 1`:                `"sealed"`,
		`echo '{"credential": {"token": "hush.b.c"}}'`:                                       "no expiresAt",
		`echo '{"credential": {"token": "hush.b.c"}, "expires_at": "2001-01-01T00:00:00Z"}'`: "expired at 2001",
		`echo '{"credential": {"token": "hush"}, "expiresAt": "2999-01-01T00:00:00Z"}'`:      "not a signed JWT",
	} {
		_, err := token(t, custom(t, identity.Credential{Plugin: script(text)}), 0)
		expectError(t, err, "plugin vault (/bin/sh)", want)
		if err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("the output is in %q", err)
		}
	}
	_, err := token(t, custom(t, identity.Credential{Plugin: &identity.Plugin{Name: "absent"}}), 0)
	expectError(t, err, "onboarding-agent-absent-plugin", "not found")

	noisy := script(`head -c 5000000 /dev/zero >&2; echo "$REPLY"`, "REPLY="+credentialReply)
	if _, err := token(t, custom(t, identity.Credential{Plugin: noisy}), 0); err != nil {
		t.Errorf("a plugin that only logs a lot: %v", err)
	}
}

func TestAPluginThatHangsIsEndedWithItsChildren(t *testing.T) {
	child := filepath.Join(t.TempDir(), "child")
	source := newSource(t, identity.Config{
		Kind: identity.KindCustom, PluginTimeout: 2 * time.Second,
		Credentials: []identity.Credential{{Plugin: script(`sleep 600 & echo $! > "$CHILD"; wait`, "CHILD="+child)}},
	})
	_, err := token(t, source, 0)
	expectError(t, err, "plugin vault", "did not answer within 2s")
	pid, err := os.ReadFile(child)
	programs.Check(t, err)
	programs.Check(t, process.Await(t.Context(), func(context.Context) error {
		if stat, err := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/stat"); err == nil && !strings.Contains(string(stat), ") Z ") {
			return errors.New("the plugin's child still runs")
		}
		return nil
	}))
}

func TestAFailingPluginIsRunLessOften(t *testing.T) {
	source := newSource(t, identity.Config{Kind: identity.KindCustom, PluginBackoff: 100 * time.Millisecond, Credentials: []identity.Credential{{Plugin: script("exit 1")}}})
	start := time.Now()
	for range 3 {
		_, err := token(t, source, 0)
		expectError(t, err, "exit status 1")
	}
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("three runs took %s", took)
	}
}

func TestHostInfoPlugin(t *testing.T) {
	describe := func(addresses string) (identity.Host, error) {
		return newSource(t, identity.Config{
			Kind: identity.KindCustom, HostInfo: script(`test "$RPC_METHOD_NAME" = GetHostInfo && echo "$REPLY"`, `REPLY={"host": {"locality": "plant/hall", "addresses": [`+addresses+`]}}`),
		}).Describe(t.Context())
	}
	host, err := describe(`{"ip": "10.0.0.1", "type": "VPC"}, {"ip": "2001:DB8::1", "type": "INTERNET"}`)
	if summary(host) != " plant/hall VPC=10.0.0.1 INTERNET=2001:db8::1" {
		t.Errorf("got %q, %v", summary(host), err)
	}
	for addresses, want := range map[string]string{
		``: "no host.addresses", `{"ip": "10.0.0.1"}`: "addresses[0].type", `{"ip": "host", "type": "VPC"}`: "addresses[0].ip",
	} {
		_, err := describe(addresses)
		expectError(t, err, "plugin vault", want)
	}
}
