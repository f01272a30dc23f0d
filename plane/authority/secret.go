package authority

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// SecretName is the Secret, in the plane's namespace, that holds its CA.
const SecretName = "onboarding-plane-ca" //nolint:gosec // A name, not a secret.

func readSecret(ctx context.Context, reader client.Reader, namespace string) (*corev1.Secret, error) {
	secret := new(corev1.Secret)
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: SecretName}, secret); err != nil {
		return nil, fmt.Errorf("cannot read the plane's CA: %w", err)
	}
	return secret, nil
}

// ensureSecret makes the CA at the first start. Of replicas that start together, one wins.
func ensureSecret(ctx context.Context, cluster client.Client, namespace string) error {
	// Hosts are counted first, since none can enroll before the Secret exists.
	var enrolled onboarding.EnrollmentList
	if err := cluster.List(ctx, &enrolled, client.InNamespace(namespace), client.Limit(1)); err != nil {
		return fmt.Errorf("cannot read the enrollments; check that the chart's CRDs are installed: %w", err)
	}
	if _, err := readSecret(ctx, cluster, namespace); !apierrors.IsNotFound(err) {
		return err
	}
	if len(enrolled.Items) > 0 {
		return fmt.Errorf("the plane's CA, Secret %s/%s, is missing, and a new one would lock out the enrolled hosts; "+
			"restore it from a backup, or if it is lost run `onboarding-plane ca create` and give each host a new token or the new root", namespace, SecretName)
	}
	return client.IgnoreAlreadyExists(Create(ctx, cluster, namespace))
}

// Create makes a CA where there is none.
func Create(ctx context.Context, cluster client.Writer, namespace string) error {
	fresh, err := newCA(time.Now())
	if err != nil {
		return err
	}
	return storeSecret(ctx, cluster, namespace, fresh)
}

func storeSecret(ctx context.Context, cluster client.Writer, namespace string, content ca) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: SecretName}, Data: maps.Clone(content)}
	if err := cluster.Create(ctx, secret); err != nil {
		return fmt.Errorf("cannot store the plane's CA: %w", err)
	}
	return nil
}

// Signer returns the root that is left after Retire.
func Signer(ctx context.Context, cluster client.Reader, namespace string) (RootSet, error) {
	secret, err := readSecret(ctx, cluster, namespace)
	if err != nil {
		return RootSet{}, err
	}
	return ownRoots(secret.Data[keyCertificate]), nil
}

// Roots returns the fingerprints of the plane's roots, the one that signs first.
func Roots(ctx context.Context, cluster client.Reader, namespace string) ([]string, error) {
	secret, err := readSecret(ctx, cluster, namespace)
	if err != nil {
		return nil, err
	}
	if _, err := ca(secret.Data).signer(); err != nil {
		return nil, err
	}
	return roots.Fingerprints(ca(secret.Data).bundle()), nil
}

// Rotate replaces the CA. Hosts and tokens that know only the old one keep working until Retire.
func Rotate(ctx context.Context, cluster client.Client, namespace string) error {
	secret, err := readSecret(ctx, cluster, namespace)
	if err != nil {
		return err
	}
	if secret.Data, err = ca(secret.Data).rotated(time.Now()); err != nil {
		return err
	}
	return cluster.Update(ctx, secret)
}

// Retire drops every root but the one that signs.
func Retire(ctx context.Context, cluster client.Client, namespace string) error {
	secret, err := readSecret(ctx, cluster, namespace)
	if err != nil {
		return err
	}
	if len(secret.Data[keyPrevious]) == 0 {
		return errors.New("there is no earlier root to retire; run `onboarding-plane ca rotate` first")
	}
	delete(secret.Data, keyPrevious)
	delete(secret.Data, keyCrossSigned)
	return cluster.Update(ctx, secret)
}
