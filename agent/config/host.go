package config

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Host says what vouches for the host. Exactly one of its pointers is set.
type Host struct {
	// Auto detects AWS, Google Cloud or Azure from the machine's DMI data. It is the default. Tetrate's detects only AWS.
	Auto *struct{} `json:"auto,omitempty"`
	// AWS uses the host's AWS identity.
	AWS *AWS `json:"aws,omitempty"`
	// GCP uses the identity of a Compute Engine instance. Not in Tetrate's format.
	GCP *Cloud `json:"gcp,omitempty"`
	// Azure uses the identity of an Azure virtual machine. Not in Tetrate's format.
	Azure *Cloud `json:"azure,omitempty"`
	// Custom is for a host outside the clouds, which gets an OIDC token from a file or a plugin.
	Custom *Custom `json:"custom,omitempty"`
	// None contacts no metadata service, so the host joins by token. Not in Tetrate's format.
	None *struct{} `json:"none,omitempty"`
	// Locality is the host's region/zone/subzone, or a leading part of that. It is used if neither the group nor the cloud's API gives one.
	// Not in Tetrate's format.
	Locality string `json:"locality,omitempty"`
	// Notices says what to do about the cloud's termination notices: `drain`, which is the default, `approve` or `ignore`. Not in Tetrate's
	// format.
	Notices Notices `json:"notices,omitempty"`
}

// Notices says what to do about a cloud's termination notices.
type Notices string

// The values of Notices. NoticesApprove also lets a restart that a user asks Azure for go ahead once the host has drained.
const (
	NoticesDrain   Notices = "drain"
	NoticesApprove Notices = "approve"
	NoticesIgnore  Notices = "ignore"
)

// AWS is an EC2 instance.
type AWS struct {
	// EC2 says that the host is an EC2 instance. It has no fields.
	EC2 struct{} `json:"ec2"`
	// WarmPool keeps the instance out of the mesh until Auto Scaling has said whether it is to serve. Not in Tetrate's format.
	WarmPool bool `json:"warmPool,omitempty"`
	// Endpoint is the URL of the metadata service, if not the usual one. Not in Tetrate's format.
	Endpoint string `json:"endpoint,omitempty"`
}

// Cloud is a VM on GCP or Azure.
type Cloud struct {
	// Endpoint is the URL of the metadata service, if not the usual one.
	Endpoint string `json:"endpoint,omitempty"`
}

// Custom is a host outside the clouds.
type Custom struct {
	// Credentials are the sources of OIDC tokens, each a plugin or a file. Unlike in Tetrate's format, a host that joins by token and sets
	// `hostinfo` may leave it out.
	Credentials []Credential `json:"credential,omitempty"`
	// HostInfo is the source of the host's addresses: `basic`, which is the default, or `plugin`.
	HostInfo HostInfo `json:"hostinfo"`
	// Audience is the audience that credential plugins are asked for. By default it is the plane's name. Not in Tetrate's format.
	Audience string `json:"audience,omitempty"`
}

// Credential is a source of JWTs. Exactly one field is set.
type Credential struct {
	// Plugin is a program that prints a token. It runs as Tetrate's plugins do, but must return this project's credential body.
	Plugin *Plugin `json:"plugin,omitempty"`
	// File is the absolute path of a file that holds a token. Not in Tetrate's format.
	File string `json:"file,omitempty"`
}

// HostInfo is the source of the host's addresses. Exactly one field is set.
type HostInfo struct {
	// Plugin is a program that prints the host's addresses, by Tetrate's plugin protocol.
	Plugin *Plugin `json:"plugin,omitempty"`
	Basic  *Basic  `json:"basic,omitempty"`
}

// Basic takes the addresses from the host's interfaces.
type Basic struct {
	NetworkInterfaces InterfaceFilter `json:"networkInterfaces,omitzero"`
}

// InterfaceFilter chooses interfaces by name.
type InterfaceFilter struct {
	// Include are patterns, one of which an interface's name must match. By default any interface counts, except, unlike with Tetrate, a
	// bridge with no default route.
	Include []*regexp.Regexp `json:"include,omitempty"`
	// Exclude are patterns that an interface's name must not match.
	Exclude []*regexp.Regexp `json:"exclude,omitempty"`
}

// Plugin is a program that speaks Tetrate's plugin protocol.
type Plugin struct {
	// Name is the plugin's name, which is required.
	Name string `json:"name"`
	// Path is the program to run. By default it is `onboarding-agent-NAME-plugin`.
	Path string `json:"path"`
	// Args are the program's arguments.
	Args []string `json:"args,omitempty"`
	// Env are environment variables for the program.
	Env []Variable `json:"env,omitempty"`
}

// Variable is part of a plugin's environment.
type Variable struct {
	// Name is the variable's name.
	Name string `json:"name"`
	// Value is the variable's value.
	Value Secret `json:"value,omitempty"`
}

// Interfaces returns the host's interface filter, which is empty if it has none.
func (h Host) Interfaces() InterfaceFilter {
	if h.Custom == nil || h.Custom.HostInfo.Basic == nil {
		return InterfaceFilter{}
	}
	return h.Custom.HostInfo.Basic.NetworkInterfaces
}

var locality = regexp.MustCompile(`^([-\w.]+(/[-\w.]+){0,2})?$`)

// complete checks the host and fills in its defaults.
func (h *Host) complete(d *document) {
	if d.err != nil {
		return
	}
	d.atMostOne("host", "auto", "aws", "gcp", "azure", "custom", "none")
	d.require(locality.MatchString(h.Locality), "host.locality", quote(h.Locality)+" is not a locality; write region, region/zone or region/zone/subzone")
	d.require(slices.Contains([]Notices{"", NoticesDrain, NoticesApprove, NoticesIgnore}, h.Notices),
		"host.notices", quote(string(h.Notices))+" is not drain, approve or ignore")
	switch {
	case h.AWS != nil:
		d.require(!h.AWS.WarmPool || h.Notices != NoticesIgnore, "host.aws.warmPool", "it needs the notices that host.notices ignores; remove one of the two")
		d.requireURL("host.aws.endpoint", h.AWS.Endpoint)
	case h.GCP != nil:
		d.requireURL("host.gcp.endpoint", h.GCP.Endpoint)
	case h.Azure != nil:
		d.requireURL("host.azure.endpoint", h.Azure.Endpoint)
	case h.Custom != nil:
		h.Custom.complete(d)
	case h.None == nil:
		h.Auto = &struct{}{}
	}
}

func (d *document) requireURL(path, value string) {
	parsed, err := url.Parse(value)
	d.require(value == "" || err == nil && parsed.Host != "" && parsed.User == nil && (parsed.Scheme == "http" || parsed.Scheme == "https"),
		path, "this is not the URL of a metadata service; write one such as http://127.0.0.1:1338")
}

func (c *Custom) complete(d *document) {
	const credentials, hostInfo = "host.custom.credential", "host.custom.hostinfo" //nolint:gosec // Paths of fields.
	d.require(len(c.Credentials) > 0 || c.HostInfo != HostInfo{}, credentials,
		"it is missing; list a plugin or a file, or use `host: {none: {}}` to join by token")
	for i, credential := range c.Credentials {
		at := index(credentials, i)
		d.atMostOne(at, "plugin", "file")
		d.require(credential != Credential{}, at, "the item is empty; set its plugin or its file")
		if credential.Plugin != nil {
			credential.Plugin.complete(d, at+".plugin")
		} else {
			d.requireAbsolute(at+".file", credential.File)
		}
	}
	d.atMostOne(hostInfo, "plugin", "basic")
	if c.HostInfo.Plugin != nil {
		c.HostInfo.Plugin.complete(d, hostInfo+".plugin")
	} else {
		c.HostInfo.Basic = cmp.Or(c.HostInfo.Basic, &Basic{})
	}
}

func (p *Plugin) complete(d *document, path string) {
	d.require(p.Name != "", path+".name", "it is missing; give the plugin a name")
	p.Path = cmp.Or(p.Path, "onboarding-agent-"+p.Name+"-plugin")
	d.requireItems(path+".args", p.Args)
	for i, variable := range p.Env {
		d.require(variable.Name != "" && !strings.ContainsAny(variable.Name, "=\x00"), index(path+".env", i)+".name",
			"this is not the name of a variable; write the name here, and its value under value")
	}
}
