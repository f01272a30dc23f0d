// Package pods holds the scenarios that need real pods. They need root, share one
// cluster, and run one after another, since each installs the plane for itself.
package pods
