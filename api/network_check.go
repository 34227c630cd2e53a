package api

import (
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

var noProxyForm = regexp.MustCompile(`^[][\w.*:/-]+$`)

func (p *Proxy) check(c *checker) {
	for _, proxy := range []struct{ field, url string }{{"proxy.http", p.HTTP}, {"proxy.https", p.HTTPS}} {
		if u, err := url.Parse(proxy.url); proxy.url != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			c.add(proxy.field, "is not a URL", "write http://HOST:PORT, with any symbol in a password as %XX")
		}
	}
	// People paste the value of NO_PROXY as one entry.
	var entries []string
	for i, list := range p.NoProxy {
		for _, entry := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			if !noProxyForm.MatchString(entry) || strings.Contains(entry, "://") {
				c.add(index("proxy.noProxy", i), "is not a host, a domain or an address range",
					"write it as host.example, .example or 10.0.0.0/8")
			}
			entries = append(entries, entry)
		}
	}
	p.NoProxy = entries
	if len(entries) > 0 && p.HTTP+p.HTTPS == "" {
		c.add("proxy.noProxy", "has no effect without a proxy", "set proxy.https or proxy.http, or remove it")
	}
	if p.CA != "" {
		c.certificates("proxy.ca", p.CA)
	}
}

func (c *checker) nodeIPs(list []string) {
	families := make([]string, len(list))
	for i := range list {
		list[i] = strings.ToLower(list[i])
		switch address, err := netip.ParseAddr(list[i]); {
		case list[i] == "ipv4" || list[i] == "ipv6":
			families[i] = list[i]
		case !c.require(index("nodeIPs", i), list[i], err == nil && address.IsGlobalUnicast() &&
			address.Zone() == "", "ipv4, ipv6, or an address of the machine"):
		case address.Unmap().Is4():
			families[i] = "ipv4"
		default:
			families[i] = "ipv6"
		}
	}
	unique(c, "nodeIPs", families, asString)
}

func (m *Metrics) check(c *checker) {
	listen := m.Listen
	if strings.HasPrefix(listen, ":") {
		listen = "0.0.0.0" + listen
	}
	address, err := netip.ParseAddrPort(listen)
	c.require("metrics.listen", m.Listen, err == nil && address.Port() != 0, `IP:PORT, or ":10472" for every address`)
}

func (m *Mirror) check(c *checker) {
	if !strings.HasPrefix(m.URL, "/") {
		c.mirrorURL("mirror.url", m.URL)
	} else if m.Username+m.Password+m.CA != "" {
		c.add("mirror.url", "is a folder, which takes no credentials or CA", "remove those, or name a server")
	}
	if (m.Username == "") != (m.Password == "") {
		c.add("mirror.username", "and mirror.password go together", "set both, or neither")
	}
	if m.CA != "" {
		c.certificates("mirror.ca", m.CA)
	}
}

func (c *checker) mirrorURL(field, value string) {
	c.url(field, value, "https", "http", "oci", "oci+http")
	if u, err := url.Parse(value); err == nil && strings.HasPrefix(u.Scheme, "oci") && strings.Trim(u.Path, "/") == "" {
		c.add(field, "names no repository", "write "+u.Scheme+"://HOST/REPOSITORY")
	}
}
