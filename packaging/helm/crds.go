// Package helm gives programs the resource definitions that the chart installs.
package helm

import "embed"

//go:embed onboarding-plane/definitions/*.yaml
var files embed.FS

// Definition returns the CustomResourceDefinition of a resource, as YAML.
func Definition(group, plural string) ([]byte, error) {
	return files.ReadFile("onboarding-plane/definitions/" + group + "_" + plural + ".yaml")
}
