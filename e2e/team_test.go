package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// expectParts fails the test unless a text has every part.
func expectParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// expectFailure fails the test unless a command fails with every part in its error.
func expectFailure(t *testing.T, try func(...string) (string, error), command string, parts ...string) {
	t.Helper()
	if out, err := try(strings.Fields(command)...); err == nil {
		t.Errorf("`%s` has succeeded, and printed %q", command, out)
	} else {
		// The first line repeats the command.
		first, rest, _ := strings.Cut(err.Error(), "\n")
		expectParts(t, first[strings.LastIndex(first, ":"):]+"\n"+rest, parts...)
	}
}

// awaitOutput waits until a command prints every part, whatever its exit status.
func awaitOutput(m *lab.Mesh, try func(...string) (string, error), command string, parts ...string) (out string) {
	m.Eventually(fmt.Sprintf("`%s` to print %q", command, parts), func() (err error) {
		out, err = try(strings.Fields(command)...)
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(out, part) }) {
			return fmt.Errorf("it printed %.3000q, and %v", out, err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
	return out
}

// awaitAudit waits until a replica has logged a line with every KEY=VALUE.
func awaitAudit(m *lab.Mesh, plane *lab.Plane, fields ...string) {
	m.Eventually(fmt.Sprint("an audit line with ", fields), func() error {
		for _, replica := range plane.Replicas {
			for line := range strings.Lines(replica.Log()) {
				var logged map[string]json.RawMessage
				m.Check(json.Unmarshal([]byte(line), &logged))
				if !slices.ContainsFunc(fields, func(field string) bool {
					key, value, _ := strings.Cut(field, "=")
					return string(logged[key]) != `"`+value+`"`
				}) {
					return nil
				}
			}
		}
		return errors.New("there is none")
	})
}

func clientOf(m *lab.Mesh, user lab.User) client.Client {
	config, err := clientcmd.BuildConfigFromFlags("", user.Kubeconfig)
	m.Check(err)
	api, err := cluster.NewClient(config)
	m.Check(err)
	return api
}

func TestTeamRunsItsOwnHostsAndSeesNoOthers(t *testing.T) {
	m := newMesh(t)
	other := m.NewMesh(t)
	m.AddGroup("web", lab.Proxyless)
	other.AddGroup("secret", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Serves: []string{other.Namespace}, Flags: []string{"--propagation-delay=1s"}})
	operator, viewer := plane.AddUser("operator", "operator"), plane.AddUser("viewer", "viewer")
	foreign := other.StartHost(lab.HostOptions{Token: plane.Run("token", "create", other.Namespace+"/secret"), Unpacked: true}).AwaitServing().Host

	token := operator.Run("token", "create", "web", "--uses=5", "--ttl=2d")
	var hosts []*lab.Host
	var names []string
	for _, zone := range []string{"a", "a", "b"} {
		hosts = append(hosts, m.StartHost(lab.HostOptions{Token: token, Unpacked: true, OnboardingConfig: "workload: {labels: {zone: " + zone + "}}"}))
	}
	for _, host := range hosts {
		names = append(names, host.AwaitServing().Host)
	}
	id, group := tokenRecord(m, token).Name, "group="+m.Namespace+"/web"
	awaitAudit(m, plane, "audit=token-create", "by=operator", "token="+id)
	awaitAudit(m, plane, "audit=enrol", "host="+names[0], "token="+id)

	for _, user := range []lab.User{operator, viewer} {
		if out := user.Run("hosts", "-A", "-o", "wide") + user.Run("token", "list"); strings.Count(out, "serving") != 3 || strings.Contains(out, other.Namespace+"/") {
			t.Errorf("%s sees\n%s", user.Name, out)
		}
		expectParts(t, user.Run("describe", hosts[2].Address), names[2], "token "+id, "zone=b", "Service account  web")
		for _, command := range []string{"describe", "logs", "evict"} {
			expectFailure(t, user.Try, command+" "+other.Namespace+"/"+foreign, "forbidden", "RoleBinding in namespace "+other.Namespace)
			expectFailure(t, user.Try, command+" "+foreign, "no host")
		}
	}
	for _, command := range []string{"cordon ", "uncordon ", "evict ", "readmit ", "forget --force ", "restart ", "label a=b ", "logs ", "proxy-config ", "doctor "} {
		expectFailure(t, viewer.Try, command+names[0], "forbidden", "operator role")
	}
	for _, command := range []string{"token create web", "token revoke " + id, "brake release web", "cloud-init web --token"} {
		expectFailure(t, viewer.Try, command, "forbidden", "operator role")
	}

	expectFailure(t, operator.Try, "evict -l zone=c", "no host matches in namespace "+m.Namespace)
	expectParts(t, operator.Run("evict", "-l", "zone=a", "--dry-run"), names[0], names[1], "(dry run)")
	expectParts(t, operator.Run("cordon", names[2], "--wait", "--reason", "disk swap"), "[1/1]", "Callers have had time")
	if countHealthy(m, "web") != 2 {
		t.Error("the dry run has changed something, or the cordon has not waited")
	}
	awaitAudit(m, plane, "audit=cordon", "by=operator", "reason=disk swap", group, "host="+names[2])
	awaitOutput(m, viewer.Try, "describe "+names[2], "cordon by operator: disk swap")

	// An eviction waits for no budget, though the cordon has used it all.
	evicting := operator.Start("evict", "-l", "zone=a", "--wait")
	if code, err := evicting.Wait(t.Context()); code != 0 || err != nil || len(m.Registrations()) != 1 {
		t.Errorf("evict ended with %d and %v, and left %d hosts", code, err, len(m.Registrations()))
	}
	expectParts(t, evicting.Log(), "[2/2]", "can enroll 2 more host(s)", "token revoke "+m.Namespace+"/"+id)
	awaitOutput(m, viewer.Try, "hosts --state evicted -l zone=a", names[0], names[1], hosts[0].Address)
	operator.Run("token", "revoke", id)
	awaitAudit(m, plane, "audit=token-revoke", "by=operator")
	operator.Run("readmit", names[0])
	hosts[0].AwaitServing()

	m.Check(hosts[0].Stop(t.Context()))
	awaitOutput(m, viewer.Try, "describe "+names[0], "its agent was stopped", hosts[0].Address, "Last seen")
	expectParts(t, operator.Run("forget", "--state=absent", "--older-than=0", "--wait"), names[0]+" is gone")
	awaitAudit(m, plane, "audit=forget", "by=operator", group, "host="+names[0], "token="+id)
	plane.Run("uncordon", names[2])
	awaitAudit(m, plane, "audit=uncordon", "by=admin")
	hosts[2].Run("leave")
	awaitAudit(m, plane, "audit=leave", group, "host="+names[2])

	var left onboarding.HostRequestList
	m.Check(m.Client.List(t.Context(), &left, client.InNamespace(m.Namespace)))
	if len(left.Items) > 0 {
		t.Errorf("the commands have left %d requests behind", len(left.Items))
	}

	t.Run("a request or a stamp cannot name somebody else, or reach another namespace", func(t *testing.T) {
		api := clientOf(m, operator)
		request := &onboarding.HostRequest{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: "by-hand"}, Spec: onboarding.HostRequestSpec{
			Requester: "admin", Hosts: []string{foreign, other.Namespace + "/" + foreign}, Action: &onboarding.Action{Verb: onboarding.VerbEvict},
		}}
		stamp := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"onboarding.mesh.internal/last-action-by": "admin"}}}`))
		for _, err := range []error{api.Create(t.Context(), request), api.Patch(t.Context(), tokenRecord(m, token), stamp)} {
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "your own name") {
				t.Errorf("got %v", err)
			}
		}
		request.Spec.Requester = operator.Name
		forged := request.DeepCopy()
		forged.Spec.RequesterDetails = &onboarding.UserDetails{Groups: []string{"system:masters"}}
		if err := api.Create(t.Context(), forged); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "must be your own") {
			t.Errorf("a request that claims another's groups got %v", err)
		}
		m.Check(api.Create(t.Context(), request))
		m.Eventually("the answer", func() error {
			m.Check(m.Get(request.Name, request))
			if len(request.Status.Results) != 2 {
				return errors.New("there is none")
			}
			return nil
		})
		for _, result := range request.Status.Results {
			expectParts(t, result.Error, "is not enrolled")
		}
		plane.Run("describe", foreign)
	})
}
