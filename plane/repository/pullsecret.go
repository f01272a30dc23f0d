package repository

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// credentials returns those of the first pull secret that covers the repository.
// Secrets are read for each pull, as some registries' passwords last only hours.
func (r *registry) credentials(ctx context.Context, repository name.Repository) (authn.Authenticator, error) {
	for _, secretName := range r.pullSecrets {
		key := client.ObjectKey{Namespace: r.namespace, Name: secretName}
		var secret corev1.Secret
		if err := r.cluster.Live.Get(ctx, key, &secret); err != nil {
			return nil, fmt.Errorf("cannot read pull secret %s: %w", key, err)
		}
		var config struct{ Auths map[string]authn.AuthConfig }
		// The decoder's error could quote a password.
		if json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config) != nil {
			return nil, fmt.Errorf("pull secret %s has no valid %s; make it with `kubectl create secret docker-registry`", key, corev1.DockerConfigJsonKey)
		}
		// In this order a path comes before its host, and a host before a wildcard.
		for _, server := range slices.Backward(slices.Sorted(maps.Keys(config.Auths))) {
			if covers(server, repository) {
				return authn.FromConfig(config.Auths[server]), nil
			}
		}
	}
	return authn.Anonymous, nil
}

// covers matches as the kubelet does: by host, where * stands within one
// label, and then by the start of the path.
func covers(server string, repository name.Repository) bool {
	if _, rest, ok := strings.Cut(server, "://"); ok {
		server = rest
	}
	host, prefix, _ := strings.Cut(strings.TrimSuffix(server, "/"), "/")
	if prefix == "v1" || prefix == "v2" {
		prefix = ""
	}
	if host == "docker.io" {
		host = name.DefaultRegistry
	}
	labels := strings.NewReplacer(".", "/", ":", "/:").Replace
	matched, _ := path.Match(labels(host), labels(repository.RegistryStr())) // A bad pattern matches nothing.
	return (matched || host == repository.RegistryStr()) && (prefix == "" || strings.HasPrefix(repository.RepositoryStr()+"/", prefix+"/"))
}
