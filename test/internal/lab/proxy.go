package lab

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
)

// ProxyPassword holds what a unit, a shell or a URL might take for more than text.
const ProxyPassword = `s3cr$et'"\ %n@word`

// Proxy asks for a password, opens TLS under its own CA, and answers for the hosts behind it itself.
type Proxy struct {
	Settings *api.Proxy

	mutex sync.Mutex
	asked []string
}

// NewProxy serves hosts that nothing else leads to.
func NewProxy(t T, behind http.Handler, hosts ...string) *Proxy {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(hosts[0], nil, hosts)
	Must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	Must(t, err)
	origin := strings.TrimPrefix(ServeTLS(t, "0", pair, behind), "https://")
	p, login := &Proxy{}, "Basic "+base64.StdEncoding.EncodeToString([]byte("node:"+ProxyPassword))
	address, err := url.Parse(Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mutex.Lock()
		p.asked = append(p.asked, r.Host)
		p.mutex.Unlock()
		if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != login {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			new(Relay).serve(conn, origin)
		}
	})))
	Must(t, err)
	address.User = url.UserPassword("node", ProxyPassword)
	_, ca := pem.Decode(chain)
	p.Settings = &api.Proxy{HTTP: address.String(), HTTPS: address.String(), CA: string(ca)}
	return p
}

// Asked lists each HOST:PORT that it was asked for, once.
func (p *Proxy) Asked() []string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(p.asked)))
}
