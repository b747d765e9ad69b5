package ibprom_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/ibprom"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
)

func TestHostCollectorTakesASimulatedHost(t *testing.T) {
	fabric := ibtest.New(t, ibtest.Config{})
	fabric.SetLink(2, false)
	registry := prometheus.NewRegistry()
	registry.MustRegister(ibprom.NewHostCollector(t.Context(), ibprom.Config{Host: fabric.Host(1, 2)}))
	answer := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(t, answer.Body.String(), "ib_host_port_state{port=\"sim1:1\"} 4\nib_host_port_state{port=\"sim2:1\"} 1\n")
	assert.Contains(t, answer.Body.String(), `ib_host_port_link_downs_total{port="sim2:1"} 1`)
}
