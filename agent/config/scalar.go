package config

import (
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Duration is written as in "45s".
type Duration struct{ time.Duration }

// MarshalText writes seconds, the one form that protobuf's JSON also reads.
func (d Duration) MarshalText() ([]byte, error) {
	return []byte(strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s"), nil
}

// Secret is text that is never shown. Convert it to a string to use it.
type Secret string

const hidden = "(hidden)"

// String hides the secret from logs.
func (Secret) String() string { return hidden }

// MarshalText hides the secret from JSON.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// scalarSetter returns what reads a text into target, or nil if target is not a single value.
func scalarSetter(target reflect.Value) func(string) error {
	switch field := target.Addr().Interface().(type) {
	case *string, *Secret, *Notices:
		return func(text string) error { target.SetString(text); return nil }
	case *bool:
		return setter(field, parseBool)
	case *uint16:
		return setter(field, parsePort)
	case *Weight:
		return setter(field, parseWeight)
	case *Duration:
		return setter(field, parseDuration)
	case *netip.Prefix:
		return setter(field, parseRange)
	case **regexp.Regexp:
		return setter(field, parsePattern)
	case *Network:
		return setter(field, parseNetwork)
	}
	return nil
}

func setter[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; write one of the two", quote(text))
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%s is not a port; write a number from 1 to 65535", quote(text))
	}
	return uint16(port), nil
}

func parseWeight(text string) (Weight, error) {
	weight, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || weight == 0 || weight > onboardingv1.MaxWeight {
		return 0, fmt.Errorf("%s is not a weight; write a whole number from 1 to %d", quote(text), onboardingv1.MaxWeight)
	}
	return Weight(weight), nil
}

func parseDuration(text string) (Duration, error) {
	duration, err := time.ParseDuration(text)
	if err != nil || duration < time.Millisecond {
		return Duration{}, fmt.Errorf("%s is not a duration of at least 1ms; write a number and a unit, such as 30s", quote(text))
	}
	return Duration{duration}, nil
}

func parseRange(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(ip, ip.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%s is not an address range; write one CIDR in each item, such as 10.0.0.0/8", quote(text))
	}
	return prefix.Masked(), nil
}

func parsePattern(text string) (*regexp.Regexp, error) {
	pattern, err := regexp.Compile(text)
	if err != nil || text == "" {
		return nil, fmt.Errorf("%s is not an RE2 regular expression; write one such as ^eth[0-9]+$", quote(text))
	}
	return pattern, nil
}

// parseNetwork also reads the enum's numbers, as protobuf's JSON does.
func parseNetwork(text string) (Network, error) {
	switch strings.ToUpper(text) {
	case "UNSPECIFIED", "0", string(VPC), "1":
		return VPC, nil
	case string(Internet), "2":
		return Internet, nil
	}
	return "", fmt.Errorf("%s is not a kind of network; write %s or %s", quote(text), VPC, Internet)
}
