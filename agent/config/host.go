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
	Auto   *struct{} `json:"auto,omitempty"`
	AWS    *AWS      `json:"aws,omitempty"`
	GCP    *Cloud    `json:"gcp,omitempty"`
	Azure  *Cloud    `json:"azure,omitempty"`
	Custom *Custom   `json:"custom,omitempty"`
	// None asks no metadata service: the host joins by token.
	None *struct{} `json:"none,omitempty"`
	// Locality is region/zone/subzone, or a leading part of that.
	Locality string `json:"locality,omitempty"`
	// Notices says what to do about the cloud's termination notices: `drain`, which is the default, `approve` or `ignore`. Not in Tetrate's format.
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
	EC2 struct{} `json:"ec2"`
	// WarmPool keeps the instance out until Auto Scaling has said whether it is to serve. Not in Tetrate's format.
	WarmPool bool `json:"warmPool,omitempty"`
	// Endpoint is the URL of the metadata service. Empty means the usual one.
	Endpoint string `json:"endpoint,omitempty"`
}

// Cloud is a VM on GCP or Azure.
type Cloud struct {
	// Endpoint is the URL of the metadata service. Empty means the usual one.
	Endpoint string `json:"endpoint,omitempty"`
}

// Custom is a host outside the clouds.
type Custom struct {
	// Credentials is empty on a host that joins by token and only sets HostInfo.
	Credentials []Credential `json:"credential,omitempty"`
	HostInfo    HostInfo     `json:"hostinfo"`
	// Audience is what credential plugins are asked for. Empty means the plane's name.
	Audience string `json:"audience,omitempty"`
}

// Credential is a source of JWTs. Exactly one field is set.
type Credential struct {
	Plugin *Plugin `json:"plugin,omitempty"`
	File   string  `json:"file,omitempty"`
}

// HostInfo is the source of the host's addresses. Exactly one field is set.
type HostInfo struct {
	Plugin *Plugin `json:"plugin,omitempty"`
	Basic  *Basic  `json:"basic,omitempty"`
}

// Basic takes the addresses from the host's interfaces.
type Basic struct {
	NetworkInterfaces InterfaceFilter `json:"networkInterfaces,omitzero"`
}

// InterfaceFilter chooses interfaces by name.
type InterfaceFilter struct {
	Include []*regexp.Regexp `json:"include,omitempty"`
	Exclude []*regexp.Regexp `json:"exclude,omitempty"`
}

// Plugin is a program that speaks Tetrate's plugin protocol.
type Plugin struct {
	Name string     `json:"name"`
	Path string     `json:"path"`
	Args []string   `json:"args,omitempty"`
	Env  []Variable `json:"env,omitempty"`
}

// Variable is part of a plugin's environment.
type Variable struct {
	Name  string `json:"name"`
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
	d.require(slices.Contains([]Notices{"", NoticesDrain, NoticesApprove, NoticesIgnore}, h.Notices), "host.notices", quote(string(h.Notices))+" is not drain, approve or ignore")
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
	d.require(len(c.Credentials) > 0 || c.HostInfo != HostInfo{}, credentials, "it is missing; list a plugin or a file, or use `host: {none: {}}` to join by token")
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
