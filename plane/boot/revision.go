package boot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/kube"
)

const (
	revisionLabel  = "istio.io/rev"
	tagLabel       = "istio.io/tag"
	injectionLabel = "istio-injection"
)

// Webhook returns an empty webhook configuration, in the form in which the source reads them.
func Webhook() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "MutatingWebhookConfiguration"}}
}

// Revision returns a group's: by its label, else its namespace's, with tags resolved.
func (s *Source) Revision(ctx context.Context, group *networkingv1.WorkloadGroup) (string, error) {
	revision, _, err := s.revision(ctx, group)
	return revision, err
}

// revision also returns the pods' revision, if the group's hosts stay on another.
func (s *Source) revision(ctx context.Context, group *networkingv1.WorkloadGroup) (revision, pods string, err error) {
	var namespace corev1.Namespace
	if _, err := kube.Find(ctx, s.cluster, client.ObjectKey{Name: group.Namespace}, &namespace, client.UnsafeDisableDeepCopy); err != nil {
		return "", "", err
	}
	webhooks, err := s.webhooks(ctx)
	if err != nil {
		return "", "", err
	}
	own, labelled := cmp.Or(group.Labels[revisionLabel], groupLabels(group)[revisionLabel]), namespace.Labels[revisionLabel]
	// The first release went by istio.io/rev alone, and took a tag from any mesh in the cluster.
	earlier := resolveTag(webhooks, cmp.Or(own, labelled, DefaultRevision))
	if namespace.Labels[injectionLabel] == "enabled" {
		labelled = ""
	}
	pods = resolveTag(s.ownTags(webhooks), cmp.Or(own, labelled, DefaultRevision))
	if pods == earlier {
		return pods, "", nil
	}
	if stays, err := s.cluster.Runs(ctx, group, earlier); stays || err != nil {
		return earlier, pods, err
	}
	return pods, "", nil
}

// resolve returns the revision that a tag of the plane's mesh names, and any other name as it is.
func (s *Source) resolve(ctx context.Context, name string) (string, error) {
	webhooks, err := s.webhooks(ctx)
	return resolveTag(s.ownTags(webhooks), name), err
}

func (s *Source) webhooks(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	list := &metav1.PartialObjectMetadataList{TypeMeta: Webhook().TypeMeta}
	list.Kind += "List"
	err := s.cluster.List(ctx, list, client.UnsafeDisableDeepCopy)
	slices.SortFunc(list.Items, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	return list.Items, err
}

// ownTags leaves out the tags of other meshes. Istio ends their names with their namespace, unless that is istio-system.
func (s *Source) ownTags(webhooks []metav1.PartialObjectMetadata) []metav1.PartialObjectMetadata {
	return slices.DeleteFunc(slices.Clone(webhooks), func(webhook metav1.PartialObjectMetadata) bool {
		suffix, usual := strings.CutPrefix(webhook.Name, "istio-revision-tag-"+webhook.Labels[tagLabel])
		return usual && cmp.Or(strings.TrimPrefix(suffix, "-"), "istio-system") != s.istioNamespace
	})
}

func resolveTag(webhooks []metav1.PartialObjectMetadata, name string) string {
	for _, webhook := range webhooks {
		if webhook.Labels[tagLabel] == name && webhook.Labels[revisionLabel] != "" {
			return webhook.Labels[revisionLabel]
		}
	}
	return name
}

// missingRevision explains a revision that has no mesh config.
func (s *Source) missingRevision(ctx context.Context, revision string) error {
	webhooks, err := s.webhooks(ctx)
	if err != nil {
		return err
	}
	configMap := s.istioNamespace + "/" + Revised("istio", revision)
	if slices.ContainsFunc(webhooks, func(webhook metav1.PartialObjectMetadata) bool {
		return webhook.Labels[revisionLabel] == revision && webhook.Labels[tagLabel] == ""
	}) {
		return fmt.Errorf("revision %q of Istio injects pods here, but ConfigMap %s is missing, as in a remote cluster; "+
			"install the plane in the primary or config cluster, where istiod reads WorkloadEntries, or correct the plane's --istio-namespace",
			revision, configMap)
	}
	return fmt.Errorf("there is no revision %q of Istio (ConfigMap %s is missing); install it, or correct the label %s of the group or its namespace, or the plane's --istio-namespace",
		revision, configMap, revisionLabel)
}
