// Package token makes, revokes and spends join tokens.
package token

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

// Terms are what a new token allows.
type Terms struct {
	// Name is random if it is empty.
	Name   string
	Group  types.NamespacedName
	TTL    time.Duration
	Uses   int32
	Ranges []netip.Prefix
	// Ephemeral has the token's hosts forgotten soon after they go.
	Ephemeral bool
}

// New returns a token's record, which it does not store, and the text to give to hosts.
func New(plane authority.Advertisement, terms Terms) (*onboarding.JoinToken, string, error) {
	if terms.TTL <= 0 || terms.Uses < 1 {
		return nil, "", fmt.Errorf("a token needs a lifetime above 0 and at least one use, not %s and %d", terms.TTL, terms.Uses)
	}
	record := &onboarding.JoinToken{
		ObjectMeta: metav1.ObjectMeta{Namespace: terms.Group.Namespace, Name: cmp.Or(terms.Name, strings.ToLower(rand.Text()[:10]))},
		Spec: onboarding.JoinTokenSpec{Group: terms.Group.Name,
			ExpiresAt: metav1.NewTime(time.Now().Add(terms.TTL)), Uses: terms.Uses, Ephemeral: terms.Ephemeral},
	}
	for _, allowed := range terms.Ranges {
		record.Spec.AllowedRanges = append(record.Spec.AllowedRanges, allowed.Masked().String())
	}
	text, err := giveSecret(record, plane)
	return record, text, err
}

// giveSecret puts the hash of a new secret in a record, and returns the token's text.
func giveSecret(record *onboarding.JoinToken, plane authority.Advertisement) (string, error) {
	content := &onboardingv1.JoinToken{
		Group:  &onboardingv1.GroupName{Namespace: record.Namespace, Name: record.Spec.Group},
		Id:     record.Name,
		Secret: make([]byte, jointoken.SecretSize),
	}
	_, _ = rand.Read(content.Secret)
	record.Spec.SecretHash, record.Spec.Roots = hash(content.GetSecret()), roots.Fingerprints(plane.TrustBundle)
	return format(plane, content)
}

// format adds the plane's address and roots to a token, and returns its text.
func format(plane authority.Advertisement, content *onboardingv1.JoinToken) (string, error) {
	content.Endpoint = plane.Endpoint
	if len(plane.TrustBundle) > 0 {
		certificates, err := roots.Parse(plane.TrustBundle)
		if err != nil {
			return "", fmt.Errorf("cannot use the plane's trust bundle: %w", err)
		}
		for _, root := range certificates {
			if plane.PresentsRoot {
				content.CaPins = append(content.CaPins, jointoken.Pin(root))
			} else {
				content.CaCertificates = append(content.CaCertificates, root.Raw)
			}
		}
	}
	text, err := jointoken.Format(content)
	if err != nil {
		return "", err
	}
	if _, err := jointoken.Parse(text); err != nil {
		return "", fmt.Errorf("hosts could not read the token; keep only the plane's own roots in its trust bundle: %w", err)
	}
	return text, nil
}

// Create stores a new token, and returns what New does.
func Create(ctx context.Context, cluster client.Writer, plane authority.Advertisement, terms Terms) (*onboarding.JoinToken, string, error) {
	record, text, err := New(plane, terms)
	if err != nil {
		return nil, "", err
	}
	if err := cluster.Create(ctx, record); apierrors.IsAlreadyExists(err) {
		return nil, "", fmt.Errorf("token %s exists already, and its secret cannot be shown again; choose another name", client.ObjectKeyFromObject(record))
	} else if err != nil {
		return nil, "", fmt.Errorf("cannot store the token: %w", kube.Explain(err, record.Namespace))
	}
	// A stamp cannot be verified at a creation, which a restore makes too. The token is good even if its maker may not patch it.
	_ = audit.Stamp{Action: "token-create"}.Patch(ctx, cluster, record, func() error { return nil })
	return record, text, nil
}

// Revoke stops a token from enrolling more hosts.
func Revoke(ctx context.Context, cluster client.Writer, name types.NamespacedName) error {
	record := &onboarding.JoinToken{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}
	err := audit.Stamp{Action: "token-revoke"}.Patch(ctx, cluster, record, func() error { record.Spec.Revoked = true; return nil })
	if err = kube.Explain(err, name.Namespace); err != nil {
		return fmt.Errorf("cannot revoke token %s (see `onboarding-plane token list`): %w", name, err)
	}
	return nil
}

// State is whether a token can still enroll a host.
type State string

// The values of State.
const (
	Usable  State = "Usable"
	Spent   State = "Spent"
	Expired State = "Expired"
	Revoked State = "Revoked"
	// Pending is of a declared token whose Secret the plane has not made.
	Pending State = "Pending"
	// RootRetired is of a token whose hosts would not trust the plane, since it has none of the roots that the token names.
	RootRetired State = "RootRetired"
)

// StateOf returns a token's state at a time.
func StateOf(record *onboarding.JoinToken, now time.Time) State {
	switch {
	case record.Spec.Revoked:
		return Revoked
	case record.Status.Used >= record.Spec.Uses:
		return Spent
	case !now.Before(record.Spec.ExpiresAt.Time):
		return Expired
	case record.Spec.SecretHash == "":
		return Pending
	default:
		return Usable
	}
}

// StateUnder is StateOf, for a plane that has only some roots.
func StateUnder(record *onboarding.JoinToken, plane authority.RootSet, now time.Time) State {
	state := StateOf(record, now)
	known := slices.ContainsFunc(record.Spec.Roots, func(root string) bool { return slices.Contains(plane.Fingerprints, root) })
	// A token of an earlier release names no roots, but cannot know one that was made after it.
	if len(record.Spec.Roots) == 0 {
		known = !record.CreationTimestamp.Time.Before(plane.Made)
	}
	if state == Usable && len(plane.Fingerprints) > 0 && !known {
		return RootRetired
	}
	return state
}

func hash(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}
