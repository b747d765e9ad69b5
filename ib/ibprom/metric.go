package ibprom

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A metric is a family of series. It is a counter if its name ends in _total, and otherwise a gauge.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newMetric(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc("ib_"+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	return m
}

// A sink takes the series of one gathering, from any goroutine.
type sink chan<- prometheus.Metric

// put makes the labels printable, which also makes them the UTF-8 that Prometheus demands.
func (s sink) put(m metric, value float64, labels ...string) {
	printable := make([]string, len(labels))
	for i, label := range labels {
		printable[i] = mad.Printable(label)
	}
	s <- prometheus.MustNewConstMetric(m.desc, m.kind, value, printable...)
}

func (s sink) putBool(m metric, value bool, labels ...string) {
	if value {
		s.put(m, 1, labels...)
	} else {
		s.put(m, 0, labels...)
	}
}

// A collector does not describe its metrics beforehand, since which exist depends on the nodes.
type collector func(sink)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

func bytesPerSecond(gbps float64) float64 { return gbps * 1e9 / 8 }

// A troubleLog says when something starts to fail and when it works again, rather than at every scrape.
type troubleLog struct {
	*slog.Logger
	failing sync.Map
}

// works reports whether err is nil.
func (l *troubleLog) works(what string, err error) bool {
	previous, _ := l.failing.Swap(what, err != nil)
	switch wasFailing := previous == true; {
	case err != nil && !wasFailing:
		l.Warn("failing", "what", what, "error", err)
	case err == nil && wasFailing:
		l.Info("works again", "what", what)
	}
	return err == nil
}
