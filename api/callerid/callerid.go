// Package callerid defines the one STS request that an EC2 host or an ECS task
// signs and the plane sends. Each side builds it for itself, so a host chooses
// nothing about it but the credentials.
package callerid

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// Body is the body of the request.
	Body = "Action=GetCallerIdentity&Version=2011-06-15"
	// SignedHeaders are the headers that the signature covers.
	SignedHeaders = "content-length;content-type;host;x-amz-date;x-amz-security-token;x-onboarding-challenge"
	// DateLayout is the form of X-Amz-Date.
	DateLayout = "20060102T150405Z"
)

// A region becomes part of a host name. This pattern leaves out names such as
// s3-us-west-1, under which anyone can own a host.
var regionPattern = regexp.MustCompile(`^([a-z]{2}|eusc)(-[a-z]{2,16}){1,2}-[0-9]{1,2}$`)

// Region is an AWS region and the partition that it belongs to.
type Region struct {
	Name, Partition string
	domain          string
}

// ParseRegion returns the region of the given name.
func ParseRegion(name string) (Region, error) {
	if !regionPattern.MatchString(name) {
		return Region{}, fmt.Errorf("%.40q is not the name of an AWS region", name)
	}
	for _, known := range []struct{ prefix, partition, domain string }{
		{"cn-", "aws-cn", "amazonaws.com.cn"},
		{"eusc-", "aws-eusc", "amazonaws.eu"},
		{"us-gov-", "aws-us-gov", "amazonaws.com"},
		{"us-iso-", "aws-iso", "c2s.ic.gov"},
		{"us-isob-", "aws-iso-b", "sc2s.sgov.gov"},
		{"eu-isoe-", "aws-iso-e", "cloud.adc-e.uk"},
		{"us-isof-", "aws-iso-f", "csp.hci.ic.gov"},
	} {
		if strings.HasPrefix(name, known.prefix) {
			return Region{name, known.partition, known.domain}, nil
		}
	}
	return Region{name, "aws", "amazonaws.com"}, nil
}

// NewRequest returns the unsigned request to the region's STS.
func (r Region) NewRequest(ctx context.Context, digest onboardingv1.Digest) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://sts."+r.Name+"."+r.domain+"/", strings.NewReader(Body))
	if err != nil {
		return nil, fmt.Errorf("cannot build the STS request: %w", err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set(onboardingv1.AWSChallengeHeader, digest.Hex())
	return request, nil
}
