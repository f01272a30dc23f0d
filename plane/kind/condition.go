package kind

import (
	"fmt"
	"slices"
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
)

// A Condition holds when one of the host's values is among those wanted.
type Condition struct {
	// Field is the condition's name in the user's object.
	Field string
	Attribute
	want []string
	// anyValue is explicit so that an empty want matches nothing.
	anyValue bool
}

// Holds judges the values that Read returned.
func (c Condition) Holds(have []string) bool {
	return slices.ContainsFunc(have, func(value string) bool {
		return c.anyValue || slices.ContainsFunc(c.want, func(want string) bool {
			return want == value || c.IgnoreCase && strings.EqualFold(want, value)
		})
	})
}

// Conditions must all hold.
type Conditions []Condition

// require adds a condition. With no values it matches nobody.
func (r *Conditions) require(field string, a Attribute, want ...string) {
	*r = append(*r, Condition{Field: field, Attribute: a, want: want})
}

// narrow adds a condition unless the list is empty, which allows anything.
func (r *Conditions) narrow(field string, a Attribute, want []string) {
	if len(want) > 0 {
		r.require(field, a, want...)
	}
}

// equal adds a condition if the field is set.
func (r *Conditions) equal(field string, a Attribute, want externalworkload.Value) {
	if want != "" {
		r.require(field, a, string(want))
	}
}

// pair adds a condition on a tag or label if the field is set.
func (r *Conditions) pair(field string, keyed func(key string) Attribute, want *externalworkload.Pair) {
	if want != nil {
		*r = append(*r, Condition{Field: field, Attribute: keyed(string(want.Key)), want: []string{orZero(want.Value)}, anyValue: want.Value == nil})
	}
}

// Entry is one alternative of an ExternalWorkload's selector.
type Entry struct {
	// Path is where it is under identitySelector.
	Path       string
	Conditions Conditions
}

// entries compiles one list of a selector. An entry that asks nothing of a host is left out: it would admit every host of its cloud.
func entries[T any](list string, written []T, compile func(T) Conditions) (compiled []Entry) {
	for i, entry := range written {
		if conditions := compile(entry); len(conditions) > 0 {
			compiled = append(compiled, Entry{fmt.Sprintf("%s[%d]", list, i), conditions})
		}
	}
	return compiled
}
