package link

import (
	"context"
	"time"

	"mesh.internal/onboarding/agent/check"
)

// Knock goes as far as the plane's challenge and hangs up, which changes nothing on either side.
func (c *Client) Knock(ctx context.Context) (skew time.Duration, failure *Failure) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout+time.Second)
	defer cancel()
	s := &stream{holder: &holder{Client: c}}
	if _, err := s.greet(ctx); err != nil {
		return 0, c.route.failure(err)
	}
	return s.skew, nil
}

// Diagnose fills in the steps from the clock to TLS, given how an attempt to reach the plane ended.
func (r Route) Diagnose(list check.List, skew time.Duration, failure *Failure) {
	for _, failed := range []*Failure{failure, Skewed(skew)} {
		if failed != nil {
			list.Set(failed.Check, check.Broken, failed.Message, failed.Fix)
		}
	}
	pass := func(name check.Name, message string) bool {
		list.Set(name, check.OK, message, "")
		return failure == nil || failure.Check != name
	}
	if proxy, err := r.Proxy(); proxy != nil || err != nil {
		if err != nil || !pass(check.Proxy, proxy.Host) {
			return
		}
	} else if !pass(check.DNS, r.Endpoint.Host) {
		return
	}
	if !pass(check.TCP, r.Endpoint.Address()) || failure != nil && failure.Check == check.Clock {
		return
	}
	if tls := r.Endpoint.Security.TLS; tls == nil || tls.InsecureSkipVerify {
		list.Set(check.TLS, check.Skipped, "the configuration says not to verify the plane", "")
	} else if !pass(check.TLS, "the plane is "+r.Name()) {
		return
	}
	pass(check.Clock, "agrees with the plane's")
}
