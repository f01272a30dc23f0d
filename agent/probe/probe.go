// Package probe asks the application whether it is ready for traffic, by HTTP,
// TCP, gRPC or a command, and turns the answers into a verdict.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/netns"
)

// Options is what the host decides about a probe.
type Options struct {
	// Target, if it is valid, replaces localhost and the port of a probe that names no host.
	Target netip.AddrPort
	// AllowExec lets a probe run a command, as Account.
	AllowExec bool
	Account   account.Account
	// Dialer makes the probe's connections. Nil means a plain one.
	Dialer *net.Dialer
	// Network is where connections are made and commands run.
	Network netns.Namespace
	// WasPassing says that the application was ready when an earlier run
	// ended, so that one failure after a restart does not withdraw the host.
	WasPassing bool
}

// Verdict says whether the application is ready.
type Verdict struct {
	Passing bool
	// Message says why not.
	Message string
	// Overdue says that a probe that has never passed has had its time.
	Overdue bool
}

// Run probes until ctx ends. It reports the first verdict, then each change of
// the verdict or of its cause. With no probe, the one verdict is a pass.
func Run(ctx context.Context, spec *onboardingv1.Probe, options Options, report func(Verdict)) {
	if spec.GetMethod() == nil {
		report(Verdict{Passing: true})
		<-ctx.Done()
		return
	}
	options.Dialer = cmp.Or(options.Dialer, &net.Dialer{})
	repeat(ctx, scheduleOf(spec), options.WasPassing, func(ctx context.Context) error { return attempt(ctx, spec, options) }, report)
}

type schedule struct {
	delay, timeout, period time.Duration
	successes, failures    uint32
}

func scheduleOf(spec *onboardingv1.Probe) schedule {
	return schedule{
		delay:     time.Duration(spec.GetInitialDelaySeconds()) * time.Second,
		timeout:   time.Duration(cmp.Or(spec.GetTimeoutSeconds(), 1)) * time.Second,
		period:    time.Duration(cmp.Or(spec.GetPeriodSeconds(), 10)) * time.Second,
		successes: cmp.Or(spec.GetSuccessThreshold(), 1),
		failures:  cmp.Or(spec.GetFailureThreshold(), 3),
	}
}

// interval is the time between attempts. An application that has been starting
// for a while is noticed within an eighth of that while, unless the user asked
// for several passes, which only mean something a period apart.
func (s schedule) interval(everPassed bool, waited time.Duration) time.Duration {
	if everPassed || s.successes > 1 {
		return s.period
	}
	return min(max(waited/8, 25*time.Millisecond), s.period)
}

// patience is how long an application counts as starting.
func (s schedule) patience() time.Duration {
	return max(time.Duration(max(s.failures, s.successes))*s.period, 30*time.Second)
}

// tally counts the results in a row that disagree with the verdict.
type tally struct {
	passing bool
	against uint32
}

func (t tally) next(passed bool, s schedule) tally {
	needed := s.successes
	if t.passing {
		needed = s.failures
	}
	if passed == t.passing || t.against+1 >= needed {
		return tally{passing: passed}
	}
	return tally{passing: t.passing, against: t.against + 1}
}

func repeat(ctx context.Context, s schedule, wasPassing bool, try func(context.Context) error, report func(Verdict)) {
	if wasPassing {
		s.delay = 0
	}
	timer := time.NewTimer(s.delay)
	defer timer.Stop()
	first := time.Now().Add(s.delay)
	count, everPassed := tally{passing: wasPassing}, wasPassing
	var reported *Verdict
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		timer.Reset(s.interval(everPassed, time.Since(first)))
		err := within(ctx, s.timeout, try)
		if ctx.Err() != nil {
			return
		}
		count = count.next(err == nil, s)
		if count.passing && !everPassed {
			everPassed = true
			timer.Reset(s.period)
		}
		// A command's output may differ each time, so it does not count as a change.
		verdict, output := judge(count, err, s)
		verdict.Overdue = !everPassed && time.Since(first) >= s.patience()
		if reported == nil || *reported != verdict {
			reported = &verdict
			report(Verdict{Passing: verdict.Passing, Message: verdict.Message + output, Overdue: verdict.Overdue})
		}
	}
}

func within(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return try(ctx)
}

func judge(count tally, err error, s schedule) (verdict Verdict, output string) {
	switch {
	case count.passing:
		return Verdict{Passing: true}, ""
	case err == nil:
		return Verdict{Message: fmt.Sprintf("the probe has yet to pass %d times in a row", s.successes)}, ""
	}
	if failed, ok := errors.AsType[*commandError](err); ok && failed.output != "" {
		output = fmt.Sprintf(": %q", failed.output)
	}
	return Verdict{Message: err.Error()}, output
}
