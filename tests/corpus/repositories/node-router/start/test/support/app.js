'use strict'

const Router = require('../..')

module.exports = () => new Router()
  .add('home', '/')
  .add('user', '/users/:name')
  .add('file', '/users/:name/files/:file')
