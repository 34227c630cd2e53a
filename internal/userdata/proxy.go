package userdata

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_4/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
)

// downloadProxy holds the proxy for the one download that comes before the agent runs.
type downloadProxy struct {
	// proxy is nil if the download is direct.
	proxy  *url.URL
	direct []string
	ca     string
}

func proxyFor(stock *Stock, config *api.NodeConfig) (downloadProxy, error) {
	if stock == nil || config.Proxy == nil {
		return downloadProxy{}, nil
	}
	w := downloadProxy{direct: proxy.Direct(config), ca: config.Proxy.CA}
	target, err := url.Parse(stock.requestURL())
	if err == nil {
		w.proxy, err = proxy.For(config, target)
	}
	if err != nil {
		return w, fmt.Errorf("choosing a proxy for --agent-url: %w", errors.Unwrap(err))
	}
	return w, nil
}

// python sets up urllib for the fetcher. Go and Python quote ASCII alike.
func (w downloadProxy) python() string {
	var handlers []string
	if w.proxy != nil {
		handlers = append(handlers, fmt.Sprintf(`web.ProxyHandler({"http": %+q, "https": %+[1]q})`, w.proxy.String()))
	}
	var text string
	if w.ca != "" {
		// Python takes only ASCII, and a bundle's comments may be in any script.
		var certificates []byte
		for block, rest := pem.Decode([]byte(w.ca)); block != nil; block, rest = pem.Decode(rest) {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
		// From 3.13 on, Python refuses many a proxy's CA that Go and curl take.
		text = fmt.Sprintf("tls = ssl.create_default_context()\ntls.verify_flags &= ~ssl.VERIFY_X509_STRICT\n"+
			"tls.load_verify_locations(cadata=%+q)\n", certificates)
		handlers = append(handlers, "web.HTTPSHandler(context=tls)")
	}
	if handlers == nil {
		return ""
	}
	return "import ssl, urllib.request as web\n" + text + "web.install_opener(web.build_opener(" + strings.Join(handlers, ", ") + "))\n"
}

func (w downloadProxy) setUp(ignition *types.Ignition) {
	if w.proxy != nil {
		ignition.Proxy = types.Proxy{HTTPProxy: new(w.proxy.String()), HTTPSProxy: new(w.proxy.String())}
		for _, host := range slices.Compact(slices.Sorted(slices.Values(w.direct))) {
			ignition.Proxy.NoProxy = append(ignition.Proxy.NoProxy, types.NoProxyItem(host))
		}
	}
	if w.ca != "" {
		ignition.Security.TLS.CertificateAuthorities = []types.Resource{{Source: new(dataURL([]byte(w.ca)))}}
	}
}
