package configdump

import (
	"context"
	"encoding/json"
	"io"
	"time"
)

// CertificateExpiry returns when the certificate that Envoy holds for a SPIFFE id expires, or the zero time.
func (a Admin) CertificateExpiry(ctx context.Context, id string) (expiry time.Time) {
	var held struct {
		Certificates []struct {
			Chain []struct {
				Names []struct {
					URI string `json:"uri"`
				} `json:"subject_alt_names"`
				Expiry time.Time `json:"expiration_time"`
			} `json:"cert_chain"`
		} `json:"certificates"`
	}
	// The answer repeats the certificate for each cluster, so it is read only as a last resort.
	_ = a.get(ctx, "/certs", func(body io.Reader) error { return json.NewDecoder(io.LimitReader(body, 32<<20)).Decode(&held) })
	for _, each := range held.Certificates {
		for _, leaf := range each.Chain {
			if len(leaf.Names) > 0 && leaf.Names[0].URI == id && leaf.Expiry.After(expiry) {
				expiry = leaf.Expiry
			}
		}
	}
	return expiry
}
