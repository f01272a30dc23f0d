package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// Chart is the plane's Helm chart, relative to the checkout.
const Chart = "packaging/helm/onboarding-plane"

// Decode splits YAML documents into objects.
func Decode(manifests string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("cannot read a manifest: %w", err)
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

// Apply is kubectl apply --server-side --namespace. An unknown field is an error.
func (c *Cluster) Apply(ctx context.Context, namespace, manifests string) error {
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	return c.ApplyObjects(ctx, namespace, objects...)
}

// ApplyObjects is Apply for decoded objects.
func (c *Cluster) ApplyObjects(ctx context.Context, namespace string, objects ...*unstructured.Unstructured) error {
	for _, object := range objects {
		namespaced, err := c.Client.IsObjectNamespaced(object)
		if err == nil {
			if namespaced && object.GetNamespace() == "" {
				object.SetNamespace(namespace)
			}
			err = c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("lab"), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("cannot apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// CreateNamespace makes a namespace, unless it exists, with the service
// account "default" that a full cluster would add.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	return c.Apply(ctx, name, fmt.Sprintf(`
{apiVersion: v1, kind: Namespace, metadata: {name: %q}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`, name))
}

// KubeconfigFor returns a kubeconfig file that acts as a service account.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, serviceAccount string) (string, error) {
	const month = 30 * 24 * 60 * 60
	account := &core.ServiceAccount{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: serviceAccount}}
	request := &authentication.TokenRequest{Spec: authentication.TokenRequestSpec{ExpirationSeconds: new(int64(month))}}
	if err := c.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return "", fmt.Errorf("cannot get a token for %s/%s: %w", namespace, serviceAccount, err)
	}
	return c.writeKubeconfig(namespace+"."+serviceAccount, request.Status.Token)
}

func (c *Cluster) installCRDs(ctx context.Context) error {
	istio, err := programs.IstioCRDs(ctx)
	if err != nil {
		return err
	}
	checkout, err := programs.Checkout()
	if err != nil {
		return err
	}
	ours, err := filepath.Glob(filepath.Join(checkout, Chart, "definitions", "*.yaml"))
	if err != nil {
		return err
	}
	return c.InstallCRDs(ctx, append(ours, istio)...)
}

// InstallCRDs creates the definitions in some files and waits until they are served.
func (c *Cluster) InstallCRDs(ctx context.Context, files ...string) error {
	var definitions []*unstructured.Unstructured
	for _, file := range files {
		manifests, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		objects, err := Decode(string(manifests))
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		definitions = append(definitions, objects...)
	}
	for _, definition := range definitions {
		if err := c.Client.Create(ctx, definition); err != nil {
			return fmt.Errorf("cannot create %s: %w", definition.GetName(), err)
		}
	}
	for _, definition := range definitions {
		if err := process.Await(ctx, func(ctx context.Context) error { return c.serves(ctx, definition.GetName()) }); err != nil {
			return fmt.Errorf("the API server does not serve %s: %w", definition.GetName(), err)
		}
	}
	return nil
}

// serves lists a definition's objects, which takes both discovery and storage.
func (c *Cluster) serves(ctx context.Context, name string) error {
	var definition apiextensions.CustomResourceDefinition
	if err := c.Client.Get(ctx, client.ObjectKey{Name: name}, &definition); err != nil {
		return err
	}
	for _, version := range definition.Spec.Versions {
		if !version.Served {
			continue
		}
		var list unstructured.UnstructuredList
		list.SetAPIVersion(definition.Spec.Group + "/" + version.Name)
		list.SetKind(definition.Spec.Names.Kind + "List")
		if err := c.Client.List(ctx, &list); err != nil {
			return err
		}
	}
	return nil
}
