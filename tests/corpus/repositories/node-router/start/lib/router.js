'use strict'

const match = require('./match')

function Router () {
  this.routes = []
}

Router.prototype.add = function (name, pattern) {
  this.routes.push({ name, pattern })
  return this
}

Router.prototype.find = function (url) {
  const path = url.split('?')[0]
  for (const route of this.routes) {
    const params = match(route.pattern, path)
    if (params) return { name: route.name, params }
  }
  return null
}

module.exports = Router
