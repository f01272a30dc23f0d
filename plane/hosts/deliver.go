package hosts

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kind"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
	"mesh.internal/onboarding/plane/rollout"
)

// settings gathers from the cache what a connected host's decision needs of the rest of the cluster.
func (s *apiStore) settings(ctx context.Context, v *View) (Settings, error) {
	settings := Settings{Packages: s.Packages, AgentReleases: s.AgentReleases, Routes: s.routes.To, Holders: func(address string) []Holder { return s.holders(ctx, address) }}
	allowed, err := s.Authorize(ctx, v.Enrollment, v.Group)
	if err != nil {
		return settings, err
	}
	settings.Objection = allowed.Objection
	if settings.GroupKind, err = s.Cluster.GroupVersionKindFor(v.Group); err != nil {
		return settings, err
	}
	var image boot.Image
	if settings.Template, err = s.Source.Template(ctx, v.Group); err != nil {
		settings.Invalid = err.Error()
		settings.Revision, _ = s.Source.Revision(ctx, v.Group)
	} else {
		settings.Revision, image = settings.Template.Revision(), settings.Template.MeshImage
		s.announceSettings(v.Group, settings.Template.Warnings)
	}
	isNew := v.Link.State.GetSidecar().GetGeneration() == "" || v.Enrollment.Spec.Proven.Revision == ""
	if proven := v.GroupState.Proven; proven.GroupUID == string(v.Group.UID) && isNew {
		settings.Proven = s.Source.Restore(proven.Inputs)
	}
	if kind.TraitsOf(v.Enrollment.Spec.Identity).NoCapture {
		settings.leaveOutCapture()
	}
	if settings.AgentPlan, err = rollout.AgentPlanFor(ctx, s.Cluster, v.Group); err != nil {
		return settings, err
	}
	settings.Plan, err = rollout.PlanFor(ctx, s.Cluster, v.Group, image)
	return settings, err
}

// announceSettings gives a group an event for each of its warnings, when they change.
func (h *Hosts) announceSettings(group *networkingv1.WorkloadGroup, warnings []string) {
	all := strings.Join(warnings, "\n")
	if last, _ := h.announced.Get(group.UID); last == all {
		return
	}
	h.announced.Add(group.UID, all)
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		// DiffersFromPods means that the group has a setting that pods get and hosts do not.
		kube.Event{Reason: "DiffersFromPods", Action: "Configure" + naming.Hash([]byte(warning), 8), Message: warning}.Record(h.Events, group)
	}
}

// Deliver implements Store.
func (s *apiStore) Deliver(ctx context.Context, v *View, config *Config) (supply Supply) {
	trust, trustErr := s.Source.Trust(ctx, v.Key.Namespace, config.Revision)
	supply.Warning = trust.Warning
	if trustErr != nil {
		supply.Problem = trustErr.Error()
	}
	for _, account := range config.Accounts {
		token, fresh, err := s.Minter.Renew(ctx, client.ObjectKey{Namespace: v.Key.Namespace, Name: account}, s.session.heldTokens(v.Link.State))
		if err != nil {
			supply.Problem, fresh = err.Error(), 5*recheck
			if missing, ok := errors.AsType[boot.MissingAccountError](err); ok && missing.Name == config.AccountInUse {
				supply.NoAccount = missing.Error()
			}
		} else if token != nil {
			s.session.sendToken(token)
		}
		s.renew = sooner(s.renew, fresh)
	}
	if trustErr == nil {
		whole := config.Boot()
		whole.MeshRoots, whole.RevocationList = trust.Roots, trust.RevocationList
		s.session.sendBoot(whole)
	}
	return supply
}

// sooner returns the shorter of two waits, where 0 means none.
func sooner(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }
