package kube

import (
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// NewMapper returns a mapper that remembers its answers. Every read of the
// cache asks it, and the usual one searches all of the cluster's groups each time.
func NewMapper(config *rest.Config, client *http.Client) (meta.RESTMapper, error) {
	inner, err := apiutil.NewDynamicRESTMapper(config, client)
	return &mapper{RESTMapper: inner, known: map[schema.GroupVersionKind]*meta.RESTMapping{}}, err
}

type mapper struct {
	meta.RESTMapper
	mu    sync.RWMutex
	known map[schema.GroupVersionKind]*meta.RESTMapping
}

func (m *mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if len(versions) > 1 {
		return m.RESTMapper.RESTMapping(kind, versions...)
	}
	key := kind.WithVersion("")
	if len(versions) == 1 {
		key.Version = versions[0]
	}
	m.mu.RLock()
	mapping := m.known[key]
	m.mu.RUnlock()
	if mapping != nil {
		return mapping, nil
	}
	mapping, err := m.RESTMapper.RESTMapping(kind, versions...)
	if err == nil {
		m.mu.Lock()
		m.known[key] = mapping
		m.mu.Unlock()
	}
	return mapping, err
}
