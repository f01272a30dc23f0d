package token

import (
	"encoding/base64"
	"errors"
	"strings"

	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/install"
)

// Line returns the line to paste on a bare host. The token in a short line lacks the plane's address and roots.
func Line(plane authority.Advertisement, text string) (string, error) {
	if !plane.ShortLines {
		return install.LongLine(plane.Endpoint, plane.TrustBundle, text), nil
	}
	content, err := jointoken.Parse(text)
	if err != nil {
		return "", err
	}
	group := content.GetGroup()
	short := strings.Join([]string{group.GetNamespace(), group.GetName(), content.GetId(), base64.RawURLEncoding.EncodeToString(content.GetSecret())}, "/")
	return install.ShortLine(plane.Endpoint, plane.TrustBundle, short), nil
}

// Complete returns the whole token for that of a short line. It looks nothing up, so its answer tells nobody whether the token is good.
func Complete(plane authority.Advertisement, short string) (string, error) {
	if parts := strings.Split(short, "/"); len(parts) == 4 && !strings.Contains("/"+short, "//") {
		if secret, err := base64.RawURLEncoding.DecodeString(parts[3]); err == nil && len(secret) == jointoken.SecretSize {
			return format(plane, &onboardingv1.JoinToken{Group: &onboardingv1.GroupName{Namespace: parts[0], Name: parts[1]}, Id: parts[2], Secret: secret})
		}
	}
	return "", errors.New("the token in this line is cut short or altered; copy all of the line")
}
