export const defaults = {
  server: { port: 8080, tls: { enabled: false, minVersion: "1.2" } },
  log: { level: "info", targets: ["stderr"] },
};
