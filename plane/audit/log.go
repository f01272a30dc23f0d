package audit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

// unknown is the author of a write with no stamp, as kubectl and older commands make. The API server's audit log has the name.
const unknown = "unknown"

// Log has the leader log what operators do, however it was written.
type Log struct {
	Leading func() bool
	Events  events.EventRecorder
	*slog.Logger
}

// Follow logs from now on.
func (l Log) Follow(ctx context.Context, informers cache.Informers) error {
	for _, kind := range []client.Object{&onboarding.Enrollment{}, &onboarding.JoinToken{}, &onboarding.SidecarRollout{}, &onboarding.AgentRollout{}} {
		informer, err := informers.GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: l.updated, DeleteFunc: l.deleted}); err != nil {
			return err
		}
	}
	return nil
}

// onlyIssued says that a declared token has got its secret, and that nothing else has changed with that.
func onlyIssued(was, is onboarding.JoinTokenSpec) bool {
	pending := was.SecretHash == ""
	was.SecretHash, was.Roots = is.SecretHash, is.Roots
	return pending && is.SecretHash != "" && equality.Semantic.DeepEqual(was, is)
}

func (l Log) updated(oldObject, newObject any) {
	was, _ := oldObject.(client.Object)
	is, _ := newObject.(client.Object)
	if was == nil || is == nil || !l.Leading() {
		return
	}
	stamp := newStamp(was, is)
	edited := stamp.Action != "" || is.GetGeneration() != was.GetGeneration()
	switch is := is.(type) {
	case *onboarding.Enrollment:
		if was, ok := was.(*onboarding.Enrollment); ok {
			for _, verb := range verbsBetween(&was.Spec, &is.Spec, stamp) {
				l.ofHost(is, verb, stamp)
			}
		}
	case *onboarding.JoinToken:
		if was, ok := was.(*onboarding.JoinToken); ok && onlyIssued(was.Spec, is.Spec) {
			l.Info("a declared join token was issued", "audit", "token-issue", "group", is.Namespace+"/"+is.Spec.Group,
				"token", is.Name, "secretName", is.Spec.SecretName)
		} else if edited {
			l.Info("an operator changed a join token", "audit", cmp.Or(stamp.Action, "token-edit"),
				"by", cmp.Or(stamp.By, unknown), "group", is.Namespace+"/"+is.Spec.Group, "token", is.Name)
		}
	case onboarding.Rollout:
		if edited {
			l.Info("an operator changed a rollout", "audit", cmp.Or(stamp.Action, "rollout-edit"),
				"by", cmp.Or(stamp.By, unknown), "rollout", client.ObjectKeyFromObject(is), "kind", is.RolloutKind())
		}
	}
}

// verbsBetween goes by what has changed, and not by what a stamp says. Only the release of the brake leaves no trace in an enrollment.
func verbsBetween(was, is *onboarding.EnrollmentSpec, stamp Stamp) (verbs []onboarding.Verb) {
	wasCordoned, cordoned := was.Cordoned || was.CordonQueued, is.Cordoned || is.CordonQueued
	for verb, done := range map[onboarding.Verb]bool{
		onboarding.VerbEvict: is.Evicted && !was.Evicted || is.WholeHostEvicted && !was.WholeHostEvicted, onboarding.VerbReadmit: was.Evicted && !is.Evicted,
		// The plane's own write in a host's turn has no stamp, and one that jumps the queue has.
		onboarding.VerbCordon:       cordoned && !wasCordoned || is.Cordoned && !was.Cordoned && stamp.Action != "",
		onboarding.VerbUncordon:     wasCordoned && !cordoned,
		onboarding.VerbRestart:      is.Restart != was.Restart,
		onboarding.VerbLabel:        !equality.Semantic.DeepEqual(was.ClusterLabels, is.ClusterLabels),
		onboarding.VerbReleaseBrake: stamp.Action == string(onboarding.VerbReleaseBrake),
	} {
		if done {
			verbs = append(verbs, verb)
		}
	}
	slices.Sort(verbs)
	return verbs
}

func (l Log) deleted(object any) {
	if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	enrollment, ok := object.(*onboarding.Enrollment)
	if !ok || !l.Leading() {
		return
	}
	if stamp := stampOf(enrollment); stamp.Action == string(onboarding.VerbForget) {
		l.ofHost(enrollment, onboarding.VerbForget, stamp)
	} else {
		// The host has left, its time to return has run out, or somebody has used kubectl.
		l.Info("a host's enrollment was deleted", hostFields(enrollment, "unenrol")...)
	}
}

func hostFields(enrollment *onboarding.Enrollment, action string) []any {
	spec := &enrollment.Spec
	fields := []any{"audit", action, "group", spec.Namespace + "/" + spec.Group, "host", spec.Host}
	if used := spec.Identity.JoinToken; used != nil {
		fields = append(fields, "token", used.Token)
	}
	return fields
}

// ofHost also makes an event, which the host's team can read.
func (l Log) ofHost(enrollment *onboarding.Enrollment, verb onboarding.Verb, stamp Stamp) {
	spec, by := &enrollment.Spec, cmp.Or(stamp.By, unknown)
	fields, message := append(hostFields(enrollment, string(verb)), "by", by, "reason", stamp.Reason), fmt.Sprintf("%s by %s", verb, by)
	if verb == onboarding.VerbLabel {
		fields = append(fields, "labels", spec.ClusterLabels)
	}
	l.Info("an operator acted on a host", fields...)
	if stamp.Reason != "" {
		message += ": " + stamp.Reason
	}
	host := &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Namespace: spec.Namespace, Name: spec.Host}}
	action := "Operate" + naming.Hash([]byte(string(verb)+enrollment.ResourceVersion), 8)
	// OperatorAction means that somebody has acted on the host from the cluster. The message says who, and why.
	kube.Event{Reason: "OperatorAction", Action: action, Message: message, Normal: true}.Record(l.Events, host)
}
