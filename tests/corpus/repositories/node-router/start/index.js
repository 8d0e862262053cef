'use strict'

module.exports = require('./lib/router')
