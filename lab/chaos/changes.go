package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/sidecardeb"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

const otherVersion = "1.32.1"

// changes counts the edits and the rollouts so far. A step has one of them at most.
type changes struct{ edits, rollouts, attempts int }

// prepareChanges returns a directory with two versions of the sidecar.
func (r *run) prepareChanges() string {
	m, ctx := r.mesh, r.t.Context()
	if setting, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_migrate_req"); strings.TrimSpace(string(setting)) != "1" {
		r.t.Fatalf("rollouts and edits need a network namespace with net.ipv4.tcp_migrate_req=1; run `make chaos` as root, which makes one")
	}
	contents, err := sidecardeb.Standard(ctx, otherVersion)
	m.Check(err)
	other, err := sidecardeb.Build(ctx, contents)
	m.Check(err)
	dir := filepath.Join(m.Processes.Dir, "sidecars")
	m.Check(os.Mkdir(dir, 0o755))
	m.Check(os.Symlink(other, filepath.Join(dir, "other.deb")))
	m.Check(os.Symlink(m.Sidecar, filepath.Join(dir, "standard.deb")))
	r.changes = new(changes)
	m.Check(r.editGroups(ctx))
	m.Check(r.applyRollout(ctx))
	return dir
}

// change tries until the API server, which another fault may have, takes it.
func (r *run) change(ctx context.Context, a action) error {
	apply := r.editGroups
	if a == rollOut {
		r.changes.rollouts++
		apply = r.applyRollout
	} else {
		r.changes.edits++
	}
	return process.Await(ctx, apply)
}

func (r *run) editGroups(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"spec": {"metadata": {"labels": {"edit": "%d"}, "annotations": {"onboarding.mesh.internal/drain-limit": "5s"}}}}`, r.changes.edits)
	for _, name := range []string{"server", "client"} {
		group := &networking.WorkloadGroup{ObjectMeta: meta.ObjectMeta{Namespace: r.mesh.Namespace, Name: name}}
		if err := r.mesh.Client.Patch(ctx, group, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) applyRollout(ctx context.Context) error {
	return r.mesh.Cluster.Apply(ctx, r.mesh.Namespace, fmt.Sprintf(
		`{apiVersion: onboarding.mesh.internal/v1alpha1, kind: SidecarRollout, metadata: {name: sidecars}, spec: {groups: [server, client], version: %s, soak: 2s, attempt: %d}}`,
		[]string{cluster.IstioVersion, otherVersion}[r.changes.rollouts%2], r.changes.attempts))
}

// finishChanges waits until every host has the last change and one sidecar. A host that was lost in its turn has halted the change, which an operator would then resume.
func (r *run) finishChanges() {
	m := r.mesh
	m.Eventually("the last change to reach every host", func() error {
		var rollout onboarding.SidecarRollout
		if err := m.Get("sidecars", &rollout); err != nil {
			return err
		}
		switch status := rollout.Status; {
		case status.ObservedGeneration != rollout.Generation:
		case status.Phase == onboarding.RolloutComplete && status.Draining == 0:
			return nil
		case status.Phase == onboarding.RolloutHalted && strings.Contains(status.Message, "was lost"):
			r.t.Logf("%s  resuming after a halt: %s", time.Now().Format("15:04:05.000"), status.Message)
			r.changes.attempts++
			m.Check(r.applyRollout(r.t.Context()))
		}
		return fmt.Errorf("the rollout's status is %+v", rollout.Status)
	})
	for _, h := range r.live() {
		h.Await("to have one sidecar", func(s lab.Status) bool { return len(s.Sidecar.Draining) == 0 && s.Sidecar.Starting == "" })
	}
}

func (r *run) countSwaps() {
	for _, h := range r.all {
		r.result.Swaps += strings.Count(h.Log(), "the new sidecar has taken over")
	}
	if r.result.Swaps == 0 && r.changes.edits+r.changes.rollouts > 0 {
		r.t.Errorf("no change led to a swap")
	}
}
