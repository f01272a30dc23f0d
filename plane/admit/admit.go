// Package admit decides whether a verified host may be in a group.
//
// An OnboardingPolicy and an ExternalWorkload's selector compile to the same
// rules, and any one rule is enough. Nothing is admitted by default, except that
// a plain WorkloadGroup takes the join tokens that were made for it.
package admit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// Options say what the plane has been set up to verify.
type Options struct {
	// Trusts reports whether a host is in an account, project or subscription
	// inside which an ExternalWorkload's selectors apply. Nil trusts none. An
	// OnboardingPolicy names its own.
	Trusts func(registration.Identity) bool

	// The rest only lets a status say that a rule cannot admit anyone.
	Clouds map[kind.Name]Cloud
	// Issuers are the OIDC issuers whose tokens the plane verifies.
	Issuers []string
}

// Cloud is how the plane is set up for one kind of cloud host.
type Cloud = kind.Setup

// Sources are the objects that bear on who may join a group.
type Sources struct {
	// Group is the WorkloadGroup, of which only the metadata counts.
	Group metav1.Object
	// Policies of other namespaces than the group's are ignored.
	Policies []policy.OnboardingPolicy
	// External is the ExternalWorkload for which the group was made, if it exists.
	External *externalworkload.ExternalWorkload
	// Namespace is the group's. It is needed when External is in another.
	Namespace metav1.Object
}

// Compile returns the rules of a group.
func Compile(sources Sources, trusts func(registration.Identity) bool) Rules {
	group := sources.Group
	rules := Rules{group: group.GetNamespace() + "/" + group.GetName(), trusts: trusts}
	if source, made := externalworkload.SourceOf(group); made {
		rules.addExternal(source, sources)
	} else {
		rules.rules = []rule{{source: "a join token of group " + rules.group, kind: kind.Token{}.Traits()}}
	}

	// A cache lists in any order, and the same host should get the same words.
	var policies []*policy.OnboardingPolicy
	for i := range sources.Policies {
		if p := &sources.Policies[i]; p.Namespace == group.GetNamespace() {
			policies = append(policies, p)
		}
	}
	slices.SortFunc(policies, func(a, b *policy.OnboardingPolicy) int { return cmp.Compare(a.Name, b.Name) })
	for _, p := range policies {
		rules.rules = append(rules.rules, policyRules(p, group.GetLabels())...)
	}
	return rules
}

func (r *Rules) addExternal(source types.NamespacedName, sources Sources) {
	r.external = "ExternalWorkload " + source.String()
	home := sources.Group.GetNamespace()
	switch {
	case sources.External == nil:
		r.void = &Decision{
			Reason: fmt.Sprintf("group %s was made for %s, which does not exist", r.group, r.external),
			Fix:    "create it again",
		}
	case home != source.Namespace && (sources.Namespace == nil || !externalworkload.Consents(sources.Namespace, source.Namespace)):
		r.void = &Decision{
			Rule:   r.external,
			Reason: fmt.Sprintf("namespace %s has not consented to %s", home, r.external),
			Fix:    fmt.Sprintf("list %s in that namespace's annotation %s", source.Namespace, externalworkload.ConsentAnnotation),
		}
	default:
		r.rules = selectorRules(r.external, sources.External.Spec.IdentitySelector)
	}
}

// Admitter judges hosts by the objects in a cluster. A decision can change when
// an OnboardingPolicy, an ExternalWorkload, a group's metadata or a namespace's
// annotations do.
type Admitter struct {
	reader  client.Reader
	options Options
}

// New returns an Admitter that reads through reader, which should be a cache.
func New(reader client.Reader, options Options) *Admitter {
	return &Admitter{reader: reader, options: options}
}

// Admit judges one host. An error is no verdict.
func (a *Admitter) Admit(ctx context.Context, group *networkingv1.WorkloadGroup, host Host) (Decision, error) {
	rules, err := a.Rules(ctx, group)
	if err != nil {
		return Decision{}, err
	}
	return rules.Decide(host), nil
}

// Rules returns a group's rules as they are now, for judging many hosts.
func (a *Admitter) Rules(ctx context.Context, group *networkingv1.WorkloadGroup) (Rules, error) {
	var policies policy.OnboardingPolicyList
	if err := a.reader.List(ctx, &policies, client.InNamespace(group.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return Rules{}, fmt.Errorf("cannot list the policies of namespace %s: %w", group.Namespace, err)
	}
	sources := Sources{Group: group, Policies: policies.Items}
	source, made := externalworkload.SourceOf(group)
	if made {
		var workload externalworkload.ExternalWorkload
		if err := a.reader.Get(ctx, source, &workload); err == nil {
			sources.External = &workload
		} else if !apierrors.IsNotFound(err) {
			return Rules{}, fmt.Errorf("cannot read ExternalWorkload %s: %w", source, err)
		}
	}
	if made && source.Namespace != group.Namespace {
		var namespace corev1.Namespace
		if err := a.reader.Get(ctx, types.NamespacedName{Name: group.Namespace}, &namespace); err != nil {
			return Rules{}, fmt.Errorf("cannot read namespace %s: %w", group.Namespace, err)
		}
		sources.Namespace = &namespace
	}
	return Compile(sources, a.options.Trusts), nil
}
