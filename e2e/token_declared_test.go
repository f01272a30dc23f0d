package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
)

func TestDeclaredTokenGetsItsSecret(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--keep-tokens", "1s"}})
	declare := func(name, spec string) error {
		return m.Cluster.Apply(t.Context(), m.Namespace, fmt.Sprintf("{apiVersion: onboarding.mesh.internal/v1alpha1, kind: JoinToken, metadata: {name: %s}, spec: {%s}}", name, spec))
	}
	listed := func(want string) {
		t.Helper()
		m.Eventually("a token to say "+want, func() error {
			if out := plane.Run("token", "list", "--json", "-n", m.Namespace); !strings.Contains(out, want) {
				return fmt.Errorf("the tokens are %s", out)
			}
			return nil
		})
	}
	const terms = "expiresAt: '2999-01-01T00:00:00Z', secretName: join, "
	m.Apply("{apiVersion: v1, kind: Secret, metadata: {name: join}, stringData: {token: mine}}")
	m.Check(declare("old", "group: web, secretName: old, expiresAt: '2020-01-01T00:00:00Z'"))
	m.Check(declare("rack", terms+"group: web"))
	listed("a Secret named join exists already")
	var secret core.Secret
	m.Check(m.Get("join", &secret))
	if string(secret.Data["token"]) != "mine" {
		t.Fatal("the plane has changed somebody else's Secret")
	}

	m.Check(m.Client.Delete(t.Context(), &secret))
	listed("Usable")
	m.Check(m.Get("join", &secret))
	token := string(secret.Data["token"])
	if owner := meta.GetControllerOf(&secret); owner == nil || owner.UID != tokenRecord(m, token).UID || !strings.Contains(string(secret.Data["user-data"]), token) {
		t.Errorf("the Secret belongs to %v, or its user data lacks the token", owner)
	}
	m.StartHost(lab.HostOptions{Token: token}).AwaitServing()
	listed("Spent")

	t.Log("a further apply keeps the secret")
	m.Check(declare("rack", terms+"group: web, uses: 2"))
	m.StartHost(lab.HostOptions{Token: token}).AwaitServing()
	replaced := tokenRecord(m, token)
	rehashed := replaced.DeepCopy()
	replaced.Spec.SecretHash, rehashed.Spec.SecretHash = "", strings.Repeat("0", 64)
	for want, err := range map[string]error{
		"has been issued": declare("rack", terms+"group: other"), "do not replace": m.Client.Update(t.Context(), replaced, client.DryRunAll),
		"must stay":      m.Client.Update(t.Context(), rehashed, client.DryRunAll),
		"set secretName": declare("bare", "group: web, expiresAt: '2999-01-01T00:00:00Z'"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	// The plane deletes a token that a command has made once it has expired, and by then has passed over the declared one.
	short := tokenRecord(m, plane.Token("web", "--ttl", "2s"))
	m.Eventually("an expired token to be deleted", func() error {
		if m.Get(short.Name, short) == nil {
			return fmt.Errorf("%s is still there", short.Name)
		}
		return nil
	})
	listed("expired before it was issued")
	if log := plane.Replicas[0].Log(); strings.Contains(log, token) || strings.Count(log, `"audit":"token-issue"`) != 1 {
		t.Errorf("the log must have one issue and no token:\n%s", log)
	}
}

func TestDryRunTokenWorksOnceItIsApplied(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	var made struct {
		ID        string `json:"id"`
		Token     string `json:"token"`
		Line      string `json:"longLine"`
		ShortLine string `json:"line"`
		Manifest  string `json:"manifest"`
	}
	m.Check(json.Unmarshal([]byte(plane.Token("web", "--name", "rack-7", "--dry-run", "--json")), &made))
	if made.ID != "rack-7" || !strings.Contains(made.Line, made.Token) || strings.Contains(made.Manifest, made.Token) {
		t.Errorf("got %+v", made)
	}
	host := m.StartHost(lab.HostOptions{Token: made.Token})
	awaitRefusal(t, host, "TOKEN_UNKNOWN", "does not know")
	m.Apply(made.Manifest)
	host.AwaitServing()

	if out := plane.Token("web", "--dry-run"); !strings.Contains(out, "secretHash:") || strings.Contains(out, "oajt1_") {
		t.Errorf("what goes into Git is\n%s", out)
	}
	short, _, _ := strings.Cut(strings.TrimPrefix(made.ShortLine, "(t="), ";")
	for _, secret := range []string{made.Token, m.Namespace + "/" + made.Token, short, strings.ReplaceAll(made.Token, "_", "-")} {
		// The lab's error repeats the command once.
		if _, err := plane.Try("token", "revoke", secret); err == nil || !strings.Contains(err.Error(), "name the token as") || strings.Count(err.Error(), secret) > 1 {
			t.Errorf("revoking by the secret gave %v", err)
		}
	}
	for name, want := range map[string]string{"rack-7": "exists already", "Rack 7": "lower-case letters", "": "lower-case letters"} {
		if _, err := plane.Try("token", "create", m.Namespace+"/web", "--name", name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
}
