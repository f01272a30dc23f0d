package boot

import (
	"sync"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// WithoutCapture returns the template for a host that may not change its firewall, which runs a transparent group in explicit mode.
// Its generations are the group's, so that such hosts take their turns with the others.
func (t *Template) WithoutCapture() (*Template, error) {
	if t == nil || t.explicit == nil {
		return t, nil
	}
	return t.explicit()
}

// offerExplicit waits to be asked, since most groups have no such host.
func (t *Template) offerExplicit(mesh Mesh, settings Settings) {
	t.explicit = sync.OnceValues(func() (*Template, error) {
		explicit, err := newTemplate(t.group, mesh, settings, onboardingv1.Mode_MODE_EXPLICIT)
		if err == nil {
			explicit.digest = t.digest
		}
		return explicit, err
	})
}
